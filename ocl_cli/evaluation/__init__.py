"""Held-out scores of ocl and its baselines, with their controls and statistics.

`experiment` runs the `methods` and `baselines` on a `cohort` through `cross_validation`, and turns the
predictions into `tables` with the help of `statistics`. `significance` tests the score against
chance and against the surrogates of `design`. `analyses` holds what is optional.
"""
