"""The change in held-out accuracy, in points, when each special case of the method is switched off.

python -m benchmarks.special_cases [CONSTANT...]
"""

import logging
import sys

import numpy as np
import pandas as pd

from benchmarks.studies import first_runs, folds, held_out, mean, with_rows_dropped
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
    "template_prior": 0.0,
    "nu_per_error": 0.0,
    "softening": 1.0,
}
STUDIES = ("fingers", "hands", "haxby", "haxby, native", "sherlock, shared task", "weak blocks", "estimates")


def scores(constants: Constants) -> pd.Series:
    found = {}
    for name in STUDIES:
        pairs, random = (
            folds.__wrapped__(name, constants, iterations=0, restarts=50),
            np.random.default_rng(0),
        )
        found[name] = mean(held_out(*pair) for pair in pairs)
        if not first_runs(pairs[0][1]).all():
            found[f"{name}, run 1"] = mean(held_out(model, one, first_runs(one)) for model, one in pairs)
        if name in ("fingers", "hands"):
            dropped = (held_out(model, with_rows_dropped(one, random)) for model, one in pairs * 2)
            found[f"{name}, dropped"] = mean(dropped)
    return 100 * pd.Series(found)


def main() -> None:
    logging.disable(logging.WARNING)
    default = scores(Constants())
    print("off", *default.index, sep="\t")
    print("nothing", *default.round(1), sep="\t", flush=True)
    for name in sys.argv[1:] or OFF:
        print(name, *(scores(Constants(**{name: OFF[name]})) - default).round(1), sep="\t", flush=True)


if __name__ == "__main__":
    main()
