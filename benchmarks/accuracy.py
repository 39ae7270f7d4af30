"""Held-out accuracy, leaving one participant out.

    python -m benchmarks.accuracy [main] [uneven] [parts] [suggest] [sites] [confidence]

Without a section it prints them all. The method is given no label of the held-out participant but those
that a row names. The real sets are looked for in OCL_TEST_DATA.
"""

import argparse
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.studies import (
    REAL,
    SIMULATED,
    first_runs,
    folds,
    held_out,
    known_labels,
    linear,
    mean,
    study,
    with_classes_absent,
    with_rows_dropped,
)
from ocl_cli.method import Model, fit, merge, suggest
from ocl_cli.method.encoder import encode
from ocl_cli.participant import Array, Labelled
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_participants

CALIBRATION_RUNS = {"memory": 2, "matching": 1}
"""For the sets that only labels can name. All others are calibrated by one run, where they are."""
DRAWS = 5
Rows = Iterator[dict[str, Any]]


def main_table() -> Rows:
    """With default settings, beside the `linear` baseline."""
    for name in REAL:
        pairs, people = folds(name), study(name)
        unlabelled = [held_out(*pair) for pair in pairs]
        row = {"set": name, "chance": 1 / len(pairs[0][0].classes), "no labels": mean(unlabelled)}
        row["linear"] = np.mean([linear(people, one) for one in people])
        row["best relabelling"] = mean(unlabelled, "relabelled")
        given = [(model, one, first_runs(one, CALIBRATION_RUNS.get(name, 1))) for model, one in pairs]
        if given := [(model, one, rows) for model, one, rows in given if not rows.all()]:
            row["calibrated"] = mean(held_out(*each) for each in given)
            row["linear, calibrated"] = np.mean([linear(people, one, rows) for _, one, rows in given])
        yield row


def uneven_table() -> Rows:
    """With no labels, and 30% of the held-out rows dropped or 40% of the classes absent before centring."""
    for name in ("cerebellum", "episodes", "fingers", "hands"):
        row: dict[str, Any] = {"set": name}
        for title, change in (("dropped", with_rows_dropped), ("absent", with_classes_absent)):
            random = np.random.default_rng(0)
            draws = DRAWS if name in ("fingers", "hands") else 1
            pairs = [(model, change(one, random)) for model, one in folds(name) * draws]
            row[title] = mean(held_out(*pair) for pair in pairs)
            row[f"linear, {title}"] = np.mean([linear(study(name), one) for _, one in pairs])
        yield row


def parts_table() -> Rows:
    """The class whose column is largest after each part. Only memory and matching are calibrated."""
    for name in REAL:
        runs, rows = CALIBRATION_RUNS.get(name, 0), []
        for (zero, one), (tuned, _) in zip(folds(name, iterations=0), folds(name), strict=True):
            given = first_runs(one, runs)
            plain, series = (
                model.align(one.participant, known_labels(one, given)).series for model in (zero, tuned)
            )
            stages = {
                "evidence alone": plain.values,
                "OCL_zero across runs": zero.adapt(plain).values,
                "and over time": encode(zero.encoder, plain),
                "fine-tuned": encode(tuned.encoder, tuned.adapt(series)),
            }
            row = {part: _peaks_rightly(zero, one, given, values.numpy()) for part, values in stages.items()}
            rows.append(row | {"SVM": held_out(tuned, one, given).accuracy})
        yield {"set": name, **pd.DataFrame(rows).mean()}


def _peaks_rightly(model: Model, one: Labelled, given: Array, values: Array) -> float:
    predicted = np.array(model.classes)[values[:, : len(model.classes)].argmax(1)]
    return float((predicted == one.labels)[one.has_class & ~given].mean())


def suggest_table() -> Rows:
    """With three labels per participant."""
    for name in ("fingers", "hands"):
        random, suggested, drawn = np.random.default_rng(0), [], []
        for model, one in folds(name):
            rows = np.arange(len(one.labels))
            suggested.append(held_out(model, one, np.isin(rows, suggest(model, one.participant, None, 3)[0])))
            drawn += [held_out(model, one, random.permutation(rows) < 3) for _ in range(2 * DRAWS)]
        yield {"set": name, "3 suggested": mean(suggested), "3 at random": mean(drawn)}


def sites_table() -> Rows:
    """Each of three sites held out: the two others' models merged, beside one model on both."""
    hands, cerebellum = study("hands"), study("cerebellum")
    scanners = simulate_participants(SimulationSettings(participants=12, sites=3))
    for name, people, sites in (
        ("hands", hands, [index // 4 for index in range(len(hands))]),
        ("cerebellum", cerebellum, [index % 3 for index in range(len(cerebellum))]),
        ("simulated scanners", scanners, [one.participant.site for one in scanners]),
    ):
        groups = [
            [one for one, own in zip(people, sites, strict=True) if own == site]
            for site in sorted(set(sites))
        ]
        models, merged, pooled = [fit(group, MethodSettings()) for group in groups], [], []
        for index, test in enumerate(groups):
            joined = merge(models[:index] + models[index + 1 :])
            together = fit([one for one in people if one not in test], MethodSettings())
            merged += [held_out(joined, one) for one in test]
            pooled += [held_out(together, one) for one in test]
        yield {"set": name, "merged": mean(merged), "pooled": mean(pooled)}


def confidence_table() -> Rows:
    """How often confident predictions are right, with no labels and with run 1 as calibration together."""
    for name in (*REAL, *SIMULATED, "haxby, as noise", "episodes, as noise"):
        pairs = folds(name)
        outcomes = [held_out(*pair) for pair in pairs]
        row = {"set": name, "no labels": mean(outcomes)}
        row["mean confidence"] = np.mean([outcome.confidence.mean() for outcome in outcomes])
        outcomes += [
            held_out(model, one, first_runs(one)) for model, one in pairs if not first_runs(one).all()
        ]
        right = np.concatenate([(one.truth == one.predicted)[one.confidence > 0.9] for one in outcomes])
        yield row | {"above 0.9": len(right), "of those right": right.mean() if len(right) else np.nan}


SECTIONS: dict[str, Callable[[], Rows]] = {
    "main": main_table,
    "uneven": uneven_table,
    "parts": parts_table,
    "suggest": suggest_table,
    "sites": sites_table,
    "confidence": confidence_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    logging.disable(logging.WARNING)
    for name in arguments.sections or SECTIONS:
        table = pd.DataFrame(SECTIONS[name]())
        print(f"\n{name}: {SECTIONS[name].__doc__}")
        print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    main()
