"""How well the class can be predicted from tables alone: timing, order, the run and head motion."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from ocl_cli.bids.loading.runs import Run
from ocl_cli.participant import Array, is_class

CUES = {
    "duration": ("an event's duration", "Give all classes the same durations, or score matched events."),
    "time": ("the time in the run", "Vary the order of classes between runs, or leave out each run's start."),
    "neighbours": ("the events before and after", "Vary the order of classes, with rest between events."),
    "run": ("the run", "Show every class in every run."),
    "motion": ("head motion", "Censor or regress out more of the motion: see --censor-fd and --confounds."),
}
"""Each cue's name in a sentence, and what to do if it tells the classes apart."""

_COLUMNS = {"neighbours": ("previous", "next", "gap")}
_NOTABLE_SHARE, _NOTABLE_Z = 0.15, 3
_FEWEST_BINS = 8


def check_design(runs: Iterable[tuple[str, Sequence[Run]]]) -> pd.DataFrame:
    """Each cue's cross-validated balanced accuracy, from each participant's name and runs.

    A cue's values are binned, and a bin predicts its commonest class: among the other participants or in
    the participant's other runs, whichever does better. A cue is `confounded` if it goes 15% of the way
    from chance to 1, and beyond three standard errors.
    """
    tables = [table.assign(participant=name) for name, own in runs for table in _events(own) if len(table)]
    events = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["label"])
    sizes, rows = events.label.value_counts().to_numpy(), []
    for cue in CUES if len(sizes) > 1 else ():
        if columns := [name for name in _COLUMNS.get(cue, (cue,)) if name in events]:
            score, chance = max(_accuracy(events, name) for name in columns), 1 / len(sizes)
            error = np.sqrt(chance * (1 - chance) * np.sum(1 / sizes)) * chance
            margin = max(_NOTABLE_SHARE * (1 - chance), _NOTABLE_Z * error)
            rows.append((cue, score, chance, score > chance + margin))
    table = pd.DataFrame(rows, columns=["cue", "balanced_accuracy", "chance", "confounded"])
    return table.astype({"confounded": bool})


def describe_design(design: pd.DataFrame) -> list[str]:
    """The result of `check_design` in plain words."""
    sentences = [
        f"The class can be told from {CUES[str(row.cue)][0]} alone, with a balanced accuracy of "
        f"{row.balanced_accuracy:.2f} (chance {row.chance:.2f})."
        for row in design[design.confounded].itertuples()
    ]
    if len(others := design[~design.confounded]):
        each = ", ".join(
            f"{CUES[str(row.cue)][0]} ({row.balanced_accuracy:.2f})" for row in others.itertuples()
        )
        sentences.append(
            f"The class cannot clearly be told from {each}; chance is {others.chance.iloc[0]:.2f}."
        )
    return sentences


def likely_cause(design: pd.DataFrame) -> str:
    """The confounded cues and their remedies."""
    cues = design[design.confounded].sort_values("balanced_accuracy", ascending=False, kind="stable").cue
    if cues.empty:
        return (
            "No single cue of the design predicts the class, so the effect may be too weak to tell from the "
            "common response, transient and motion. More runs or participants would settle it."
        )
    names, remedies = zip(*(CUES[cue] for cue in cues), strict=True)
    return f"The likely cause is that the class goes with {', and with '.join(names)}. {' '.join(remedies)}"


def _events(runs: Sequence[Run]) -> Iterator[pd.DataFrame]:
    """For each file, a row for each event of a class, with its cues."""
    for number, run in enumerate(runs):
        if run.timing is None:  # The order of response estimates means nothing.
            parts = [f"{number} {part}" for part in run.parts or [""] * len(run)]
            yield pd.DataFrame({"label": run.labels, "run": parts})[is_class(run.labels)]
        elif (events := run.schedule) is not None:
            shown = is_class(events.labels) & events.wins & np.isfinite(events.onsets)
            columns = {"label": events.labels, "time": events.onsets, "duration": events.durations}
            table = _blocks(pd.DataFrame(columns)[shown].sort_values("time"))
            ends = table.time + table.duration
            if run.motion is not None:
                table["motion"] = _motion(
                    run.motion, run.timing.times, table.time.to_numpy(), ends.to_numpy()
                )
            yield table.assign(
                run=str(number),
                previous=table.label.shift(fill_value=""),
                next=table.label.shift(-1, fill_value=""),
                gap=table.time - ends.shift(),
            )


def _blocks(events: pd.DataFrame) -> pd.DataFrame:
    """Where most events repeat the last one's class, the blocks are the units."""
    starts = events.label != events.label.shift()
    if events.empty or starts.mean() > (1 - 1 / events.label.nunique()) / 2:
        return events
    blocks = events.assign(end=events.time + events.duration).groupby(starts.cumsum())
    return blocks[["label", "time"]].first().assign(duration=blocks.end.max() - blocks.time.min())


def _motion(motion: Array, times: Array, onsets: Array, ends: Array) -> Array:
    """The head's steps during each event, with each parameter relative to its mean step in the run."""
    steps = np.abs(np.diff(motion, axis=0))
    sizes = (steps / (steps.mean(axis=0) + 1e-12)).mean(axis=1)
    during = (times[1:] >= onsets[:, None]) & (times[:-1] <= ends[:, None])
    return during @ sizes / np.maximum(during.sum(axis=1), 1)


def _accuracy(events: pd.DataFrame, column: str) -> float:
    values, classes = events[column], pd.factorize(events.label)[0]
    count = max(_FEWEST_BINS, 2 * (classes.max() + 1))
    if pd.api.types.is_float_dtype(values) and (values := values.round(2)).nunique() > count:
        values = pd.qcut(values, count, labels=False, duplicates="drop")
    bins, people, runs = (
        pd.factorize(one, use_na_sentinel=False)[0] for one in (values, events.participant, events.run)
    )
    weights, own = 1 / np.bincount(classes)[classes] / (classes.max() + 1), np.zeros(len(classes))
    for person in np.unique(people):
        rows = people == person
        own[rows] = _hits(bins[rows], classes[rows], weights[rows], runs[rows])
    return float(max(weights @ own, weights @ _hits(bins, classes, weights, people)))


def _hits(bins: Array, classes: Array, weights: Array, groups: Array) -> Array:
    """(n,) whether the other groups' commonest class in an event's bin is its own. Ties share the hit."""
    hits = np.zeros(len(bins))
    for group in np.unique(groups):
        inside, votes = groups == group, np.zeros((bins.max() + 1, classes.max() + 1))
        np.add.at(votes, (bins[~inside], classes[~inside]), weights[~inside])
        best = np.isclose(votes, votes.max(axis=1, keepdims=True))
        hits[inside] = (best / best.sum(axis=1, keepdims=True))[bins[inside], classes[inside]]
    return hits
