"""Own decoders beside nilearn's, and the error rates of the tests of groups, measures, columns and time.

    python -m benchmarks.questions [--only PART ...]

Times are CPU seconds on one thread. It needs Linux, takes about an hour, and exits with 1 if a figure
misses its aim.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.decoding import Decoder, SearchLight
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut

import ocl_cli
from benchmarks.evaluation import DATA, evaluate, run_parts
from benchmarks.factorial import Factorial
from benchmarks.studies import REAL
from ocl_cli.bids import open_study
from ocl_cli.evaluation.baselines.own import Own, OwnSvm
from ocl_cli.evaluation.cross_validation.folds import WITHIN, Fold
from ocl_cli.evaluation.cross_validation.tasks import FoldTask
from ocl_cli.evaluation.places import Places
from ocl_cli.evaluation.reading import read_cohort
from ocl_cli.evaluation.searchlight.sweep import sweep
from ocl_cli.evaluation.statistics import LEVEL, balanced_accuracy
from ocl_cli.evaluation.within import permutation_scores
from ocl_cli.method.numerics.standardise import standardised
from ocl_cli.progress import silent
from ocl_cli.settings.evaluation import EvaluationSettings, TrialSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.settings.simulation import SimulationSettings
from ocl_cli.synthetic.study import simulate_study
from ocl_cli.workflows.evaluate import evaluate as evaluate_files

AIMS = {"fingers": 0.90, "hands": 0.67, "memory": 0.74, "pain": 0.75, "matching": 0.77}
NULL, PLANTED, RADIUS, BESIDE_PEER = 100, 10, 6, 3
ALLOWED = int(stats.binom.ppf(0.95, NULL, LEVEL))
BARE = {"baselines": "none", "controls": "none", "maps": False}


def nilearn_decoder(one) -> float:
    """`Decoder` with three inner folds, leaving out one run of the same standardised samples at a time."""
    samples, runs = standardised(one.participant)[one.scored], one.participant.runs[one.scored]
    mask, predicted = nib.Nifti1Image(np.ones((samples.shape[1], 1, 1), "u1"), np.eye(4)), one.truth.copy()
    for training, test in LeaveOneGroupOut().split(samples, groups=runs):
        images = [nib.Nifti1Image(samples[rows].T[:, None, None], np.eye(4)) for rows in (training, test)]
        folds = min(3, *np.unique(one.truth[training], return_counts=True)[1])
        predicted[test] = (
            Decoder(mask=mask, cv=int(folds)).fit(images[0], one.truth[training]).predict(images[1])
        )
    return balanced_accuracy(one.truth, predicted)


def own_scores(kind, people) -> list[float]:
    answers = [kind([], TrialSettings()).predict(one.participant, one.labels) for one in people]
    return [balanced_accuracy(one.truth, own[one.scored]) for one, own in zip(people, answers, strict=True)]


def accuracy(folder: Path) -> tuple[dict, bool]:
    """The slow `Decoder` meets the first few participants. ocl's time includes their permutation tests."""
    figures, met = {}, True
    for name, aim in AIMS.items():
        study = open_study(DATA / name, InputSettings(**REAL[name]))
        people = list(read_cohort(study, study.names, silent)[1].values())
        few, start = people[:BESIDE_PEER], time.process_time()
        ours = np.mean(own_scores(Own, few))
        for one in few:
            permutation_scores(one, TrialSettings())
        middle, theirs = time.process_time(), np.mean([nilearn_decoder(one) for one in few])
        seconds, everybody = (middle - start, time.process_time() - middle), np.mean(own_scores(Own, people))
        figures[name] = (
            f"ocl {everybody:.3f}, SVM {np.mean(own_scores(OwnSvm, people)):.3f}; in {len(few)}: "
            f"ocl {ours:.3f} in {seconds[0]:.1f} s, Decoder {theirs:.3f} in {seconds[1]:.1f} s"
        )
        met &= everybody >= aim and ours >= theirs and seconds[0] < seconds[1]
    return figures, met


def searchlight(folder: Path) -> tuple[dict, bool]:
    """Two people of cerebellum, on the same standardised samples, spheres and folds."""
    study = open_study(DATA / "cerebellum", InputSettings())
    recordings, cohort = read_cohort(study, study.names[:2], silent)
    seconds, scores = np.zeros(3), []
    for name, one in cohort.items():
        grid, voxels, clock = recordings[name].grid, one.participant.voxels, [time.process_time()]
        spheres = Places("spheres", radius=RADIUS, grid=grid).with_spheres([voxels]).spheres
        batches = [spheres.members[first : first + 1024] for first in range(0, len(spheres), 1024)]
        for purpose in ("scores", "group"):
            task = FoldTask("ocl", Fold(WITHIN, (), (name,)), TrialSettings(), purpose=purpose)
            ours = np.hstack([sweep(cohort, batch, [task], "cpu")["balanced"] for batch in batches])
            clock.append(time.process_time())
        peer = SearchLight(
            grid.image(np.ones(len(voxels)), voxels),
            radius=RADIUS + 1e-3,
            estimator=RidgeClassifier(),
            cv=LeaveOneGroupOut(),
            scoring="accuracy",
        )
        peer.fit(
            grid.image(standardised(one.participant).T, voxels),
            pd.factorize(one.labels)[0],
            groups=one.participant.runs,
        )
        seconds += np.diff([*clock, time.process_time()])
        scores.append([ours.mean(), peer.scores_.ravel(order="F")[voxels].mean()])
    return {
        "seconds: ocl, ocl with its permutation test, nilearn": seconds.round(1).tolist(),
        "mean accuracy: ocl, nilearn": np.mean(scores, axis=0).round(3).tolist(),
    }, 10 * seconds[0] <= seconds[2]


def summary_of(study: Factorial, **settings) -> dict:
    """With each participant's p, where there is one."""
    with tempfile.TemporaryDirectory() as out:
        summary = ocl_cli.evaluate(**study.arrays(), out_dir=out, nprocs=1, **BARE | settings)
        return summary | {"each": pd.read_csv(Path(out, "group/scores.tsv"), sep="\t").get("p")}


def counted(null: list[bool], planted: list[bool]) -> tuple[str, bool]:
    text = f"{sum(null)} of {len(null)} null ({ALLOWED} allowed), {sum(planted)} of {len(planted)} planted"
    return text, sum(null) <= ALLOWED and np.mean(planted) >= 0.8


def joined(rows: dict[str, tuple[str, bool]]) -> tuple[dict, bool]:
    return {name: text for name, (text, _) in rows.items()}, all(met for _, met in rows.values())


def within(folder: Path) -> tuple[dict, bool]:
    """Six people with four runs of 20 trials."""
    null = [summary_of(Factorial(cue=0.3 * (seed % 2), seed=seed), within=True) for seed in range(NULL)]
    planted = [summary_of(Factorial(classes=0.12, seed=seed), within=True) for seed in range(PLANTED)]
    rate = np.mean([one["each"] < LEVEL for one in null])
    return joined(
        {
            "group": counted(*([one["above_chance"] for one in each] for each in (null, planted))),
            "participants": (f"{rate:.3f} of {6 * NULL} without an effect pass", rate < 0.065),
        }
    )


def effects(folder: Path) -> tuple[dict, bool]:
    """Groups of 12 and 6. In every other null study each has equally strong patterns of its own."""
    rows = {}
    for name, settings in {"across": {"iterations": 0}, "within": {"within": True}}.items():

        def passed(settings=settings, **design) -> list[bool]:
            summary = summary_of(
                Factorial(participants=18, **design), compare="group", covariates=["age"], **settings
            )
            return [row["p"] < LEVEL for row in summary["effects"]]

        null = np.array(
            [passed(**{"by_group" if seed % 2 else "classes": 0.15}, seed=seed) for seed in range(NULL)]
        )
        planted = np.array(
            [passed(classes=0.25, weakening=0.6, ageing=0.6, seed=seed) for seed in range(PLANTED)]
        )
        rows |= {
            f"{flag}, {name}": counted(null[:, at], planted[:, at])
            for at, flag in enumerate(("compare", "covariates"))
        }
    return joined(rows)


def control(folder: Path) -> tuple[dict, bool]:
    """Only the cue has patterns, and the class agrees with it in 80% of the samples."""
    figures, met = {}, True
    for name, settings in {"across": {}, "within": {"within": True}}.items():
        cases = {
            "uncontrolled": (0, ()),
            "controlled": (0, "cue"),
            "controlled, with class patterns": (0.2, "cue"),
        }
        found = {}
        for case, (classes, column) in cases.items():
            studies = [
                Factorial(classes, cue=0.5, agreement=0.8, participants=8, seed=seed) for seed in range(20)
            ]
            summaries = [summary_of(one, control_for=column, **settings) for one in studies]
            scores = [one["scores"][0]["balanced_accuracy"] for one in summaries]
            found[case] = np.mean(scores), sum(one["above_chance"] for one in summaries)
            figures[f"{name}, {case}"] = (
                f"{found[case][0]:.3f} (SE {stats.sem(scores):.3f}), above chance in {found[case][1]} of 20"
            )
        met &= abs(found["controlled"][0] - 0.5) < 0.02 and found["controlled"][1] <= 3
        met &= found["controlled, with class patterns"][1] >= 16
    return figures, met


def times(folder: Path) -> tuple[dict, bool]:
    """Simulated BOLD of five people in random orders, from 4 s before the onset to 8 s after."""

    def curves(seed: int, signal: float) -> list[pd.DataFrame]:
        with tempfile.TemporaryDirectory() as name:
            design = {
                "participants": 5,
                "runs": 3,
                "classes": 3,
                "trials": 4,
                "voxels": 64,
                "anatomy": "common",
            }
            simulate_study(
                study := Path(name, "study"), SimulationSettings(**design, signal=signal, random_seed=seed)
            )
            settings = BARE | {"time_window": (-4, 8), "onset_check": False}
            modes = [EvaluationSettings(**settings, **mode) for mode in ({"folds": 2}, {"within": True})]
            running = RunSettings(nprocs=1, overwrite=True)
            return [
                pd.DataFrame(
                    evaluate_files(
                        study, Path(name, "out"), InputSettings(), MethodSettings(), mode, running
                    )["time"]
                )
                for mode in modes
            ]

    null, planted = (
        [curves(seed, signal) for seed in range(count)] for count, signal in ((NULL, 0), (PLANTED, 2))
    )
    rows = {}
    for at, name in enumerate(("across", "within")):
        rows[name] = counted(*([(one[at].p < LEVEL).any() for one in each] for each in (null, planted)))
        early = pd.concat([one[at].query("test_time < 0") for one in planted])
        text = f"{early.balanced_accuracy.mean():.3f}; {(early.p < LEVEL).sum()} of {len(early)} pass"
        rows[f"{name}, before the onset"] = text, (early.p < LEVEL).sum() <= 2
    return joined(rows)


def pain(folder: Path) -> tuple[dict, bool]:
    """The curve of real data."""
    words = (
        "--confounds",
        "none",
        "--folds",
        4,
        "--baselines",
        "none",
        "--controls",
        "none",
        "--no-onset-check",
    )
    curve = pd.DataFrame(
        evaluate(DATA / "pain", folder / "pain", *words, "--time-window", -4, 16).summary["time"]
    )
    curve = curve.set_index("test_time").balanced_accuracy
    return curve.round(2).to_dict(), curve.idxmax() > 0


def main() -> int:
    parts = {part.__name__: part for part in (accuracy, searchlight, within, effects, control, times, pain)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    with (
        patch("ocl_cli.outputs.evaluation.render_report", lambda *_: ""),
        warnings.catch_warnings(action="ignore"),
    ):
        return run_parts({name: parts[name] for name in parser.parse_args().only})


if __name__ == "__main__":
    sys.exit(main())
