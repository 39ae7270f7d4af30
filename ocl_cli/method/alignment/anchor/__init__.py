"""The anchor: coordinates that mean the same in every participant.

A sample's coordinates are its log-odds for each state: the classes and, where there is one, the background.

- `cues` compare samples with the group's class patterns, through `views` that participants share.
- `search` infers a participant's own class patterns, so that their `kernel` matches the group's `geometry`.
- `naming` decides which pattern is which class, and how sure that is.
- `placing` joins these for one participant's `brain`.
- `fitting` sums the `group`'s statistics, and a `rehearsal` weighs the evidence.
"""
