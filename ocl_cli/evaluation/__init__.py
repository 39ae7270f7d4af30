"""Held-out scores of ocl and its baselines, with their controls and statistics.

One `experiment` runs the `methods` and `baselines` in all `places`, on all `versions` of a `cohort`, through
`cross_validation` or the `searchlight`. `significance` tests each score against chance and against the
surrogates of `design`. The predictions become `tables` with the help of `statistics`, and `results` corrects
them for the number of places. `analyses` holds what is optional.
"""
