"""The change in held-out accuracy and log loss when each special case of the method is switched off.

    python -m benchmarks.special_cases [CONSTANT...]

Accuracy is in points, and log loss in hundredths. The latter shows what serves `confidence` alone.
"""

import logging
import sys

import numpy as np
import pandas as pd

from benchmarks.studies import first_runs, folds, held_out, mean, with_classes_absent, with_rows_dropped
from ocl_cli.method.constants import Constants

OFF = {
    "kernel_ridge": 0.0,
    "naming_alpha": 0.0,
    "temporal_coupling": 0.0,
    "most_dropped": 0,
    "shrinkage": 0.0,
    "first_inverse_temperature": 1.0,
    "finalists": 1,
    "own_share": 0.0,
    "group_pairs": 1e-6,
    "full_run": 0.0,
    "tail_freedom": 1e9,
    "absence_odds": 0.0,
    "most_calibrated": 0,
    "prior_trust": 0.0,
    "nu_per_error": 0.0,
    "softening": 1.0,
}
ON = {"template_prior": 0.5}
"""New fits do without it, so it is switched on."""
STUDIES = (
    *("fingers", "hands", "haxby", "haxby, native", "sherlock, shared task"),
    *("weak blocks", "estimates", "estimates, second factor", "symmetric", "four people, weak common space"),
)


def scores(constants: Constants) -> pd.DataFrame:
    """Accuracy and log loss, for each study and each way to hold somebody out."""
    found = {}
    for name in STUDIES:
        pairs, random = folds.__wrapped__(name, constants, iterations=0), np.random.default_rng(0)
        found[name] = [held_out(*pair) for pair in pairs]
        if not first_runs(pairs[0][1]).all():
            found[f"{name}, run 1"] = [held_out(model, one, first_runs(one)) for model, one in pairs]
        if name in ("fingers", "hands"):
            dropped = [(model, with_rows_dropped(one, random)) for model, one in pairs * 3]
            absent = [(model, with_classes_absent(one, random)) for model, one in pairs]
            found[f"{name}, dropped"] = [held_out(*pair) for pair in dropped]
            found[f"{name}, absent, run 1"] = [held_out(model, one, first_runs(one)) for model, one in absent]
    measures = {name: (mean(own), mean(own, "surprise")) for name, own in found.items()}
    return 100 * pd.DataFrame(measures, index=["accuracy", "log loss"])


def main() -> None:
    logging.disable(logging.WARNING)
    default = scores(Constants())
    print("changed", "measure", *default.columns, sep="\t")
    changes = OFF | ON
    for name in ("nothing", *(sys.argv[1:] or changes)):
        table = default if name == "nothing" else scores(Constants(**{name: changes[name]})) - default
        for measure, row in table.round(1).iterrows():
            print(name, measure, *row, sep="\t", flush=True)


if __name__ == "__main__":
    main()
