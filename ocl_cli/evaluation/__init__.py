"""Held-out scores of ocl and its baselines, with their controls and statistics.

`experiment` runs the `methods` and `baselines` on a `cohort` through `cross_validation`, and turns the
predictions into `tables` with the help of `statistics`. `analyses` holds what is optional.
"""
