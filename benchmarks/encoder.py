"""The anchored encoder beside Gaussian smoothing, on simulated evidence that pretraining never saw.

    python -m benchmarks.encoder [--init DIR]

A volume counts as right when its largest class column is its label's. "Best smoothing" is the best width for
each row of the table, chosen on these very data. The encoder is told how long labels last, as it is by
the training participants in a real study.
"""

import argparse
from itertools import pairwise

import pandas as pd

from ocl_cli.method.encoder import Encoder, Series, build_encoder, encode
from ocl_cli.pretraining.generators.evidence import class_evidence
from ocl_cli.pretraining.generators.views import Draw
from ocl_cli.pretraining.plan import TEST
from ocl_cli.settings.network import NetworkSettings

WIDTHS = (1.0, 2.0, 3.0, 4.5, 6.0, 9.0)
ROWS = 768
SEED = 2024


def scores(encoders: dict[str, Encoder], studies: int, device: str) -> pd.DataFrame:
    """One row for each simulated participant: their design, and every encoder's accuracy."""
    rows = []
    for index in range(studies):
        views = class_evidence(Draw((SEED, TEST, index), device), 1, 1, ROWS)
        series = Series(views.values, views.runs, views.times, views.usable, views.labels)[0]
        classes = int(views.class_counts[0])
        scored = series.usable & (series.classes < classes)
        if series.times is None or not scored.any():
            continue
        episodes = sum(
            now != last and now < classes for last, now in pairwise([-1, *views.labels[0].tolist()])
        )
        interval = float(series.times[1])
        row = {"classes": classes, "interval": interval, "episode": int(scored.sum()) * interval / episodes}
        for name, encoder in encoders.items():
            right = encode(encoder.note_design([series]), series)[:, :classes].argmax(1) == series.classes
            row[name] = float(right[scored].float().mean())
        rows.append(row)
    return pd.DataFrame(rows)


def compare(init: str, studies: int, device: str) -> pd.DataFrame:
    """Mean accuracies by kind of study."""
    smoothing = {
        f"{width} s": NetworkSettings(encoder="smoothing", smoothing_width=width) for width in WIDTHS
    }
    settings = {"anchor": NetworkSettings(encoder="none"), "encoder": NetworkSettings(init=init), **smoothing}
    table = scores({name: build_encoder(one, device) for name, one in settings.items()}, studies, device)
    above_chance = (table["anchor"] - 1 / table["classes"]) / (1 - 1 / table["classes"])
    kinds = {
        "all": table["classes"] > 0,
        "events (a label lasts under 8 s)": table["episode"] < 8,
        "blocks (over 16 s)": table["episode"] > 16,
        "TR under 1 s": table["interval"] < 1,
        "TR over 2 s": table["interval"] > 2,
        "weak signal": above_chance < 0.2,
        "strong signal": above_chance > 0.6,
        "over 30 classes": table["classes"] > 30,
    }
    means = pd.DataFrame({kind: table[chosen].mean() for kind, chosen in kinds.items()}).T
    means["participants"] = [chosen.sum() for chosen in kinds.values()]
    means["best smoothing"] = means[["anchor", *smoothing]].max(axis=1)
    return means[["participants", "anchor", "best smoothing", "encoder"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--init", default="zero")
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(compare(arguments.init, arguments.studies, arguments.device).round(3).to_string())
