"""The anchor: an aligner whose coordinates are each sample's log-odds for each state.

- `aligner` sums the group's statistics (`summing`), and `cross_fitting` weighs the evidence.
- `posterior` joins the evidence for one participant's `features`.
- `inference` finds their own class patterns, so that their `kernel` matches the group's `second_moment`.
- `permutation` decides which pattern is which class, and `switching` how far that can be trusted.
"""
