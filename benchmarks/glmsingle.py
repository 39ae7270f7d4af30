"""Score GLMsingle's types B, C and D on pure noise: python -m benchmarks.glmsingle

GLMsingle is not on PyPI, so this simulates the choices that it makes (Prince and others 2022). Type B takes
each voxel's best HRF, without labels. Type C adds as many noise components, and type D for each voxel as much
ridge shrinkage, as make a condition's trials agree best between runs.
"""

import argparse
import logging
import tempfile

import numpy as np
import pandas as pd
from scipy import signal, stats

import ocl_cli

PEOPLE, RUNS, CLASSES, TRIALS, VOXELS = 6, 4, 12, 24, 500
MANY_VOXELS = 5000
ONSETS, TIMES = 8 + 4 * np.arange(TRIALS), np.arange(4 * TRIALS + 28)
"""In seconds, with one volume a second."""
FRACTIONS, MOST_COMPONENTS = np.linspace(1, 0.05, 20), 10
DRIFTS = np.vander(np.linspace(-1, 1, len(TIMES)), 2)


def design(peak: float) -> np.ndarray:
    """(volumes, trials) for stimuli of 3 s."""
    hrf = stats.gamma.pdf(TIMES, peak + 1) - stats.gamma.pdf(TIMES, 16) / 6
    return signal.lfilter(hrf, 1, (TIMES[:, None] >= ONSETS) & (TIMES[:, None] < ONSETS + 3), axis=0)


LIBRARY = [design(peak) for peak in np.linspace(4, 7, 7)]


def without(nuisance: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - nuisance @ np.linalg.lstsq(nuisance, values)[0]


def fit(bold: np.ndarray, hrfs: np.ndarray, nuisances: list, fractions=(1,)) -> np.ndarray:
    """(fractions, runs, trials, voxels) ridge estimates that have these fractions of the unshrunk length."""
    betas = np.empty((len(fractions), RUNS, TRIALS, len(hrfs)))
    penalties = np.r_[0, np.logspace(-4, 4, 81)]
    for hrf in np.unique(hrfs):
        voxels = np.flatnonzero(hrfs == hrf)
        designs = np.stack([without(one, LIBRARY[hrf]) for one in nuisances])
        left, strengths, right = np.linalg.svd(designs, full_matrices=False)
        squares = strengths[..., None] ** 2
        plain = left.mT @ bold[..., voxels] / strengths[..., None]
        lengths = np.sqrt(np.einsum("rtp,rtv->vp", (squares / (squares + penalties)) ** 2, plain**2))
        chosen = np.array([np.interp(fractions, one[::-1] / one[0], penalties[::-1]) for one in lengths])
        betas[..., voxels] = right.mT @ (plain * squares / (squares + chosen.T[:, None, None]))
    return betas


def badness(candidates: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(candidates, voxels) squared errors against the first candidate's same conditions in other runs."""
    betas, runs = candidates.reshape(len(candidates), len(labels), -1), np.repeat(np.arange(RUNS), TRIALS)
    betas = (betas - betas[0].mean(axis=0)) / betas[0].std(axis=0)
    pairs = 1.0 * ((labels[:, None] == labels) & (runs[:, None] != runs))
    return pairs.sum(axis=1) @ (betas**2 + betas[0] ** 2) - 2 * (betas * (pairs @ betas[0])).sum(axis=1)


def estimates(bold: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """(samples, voxels) of each type, from (runs, volumes, voxels)."""
    errors = [sum((without(np.c_[DRIFTS, one], run) ** 2).sum(axis=0) for run in bold) for one in LIBRARY]
    hrfs, cleaned = np.argmin(errors, axis=0), np.stack([without(DRIFTS, run) for run in bold])
    explained = (without(DRIFTS, LIBRARY[2].sum(axis=1)) @ cleaned.sum(axis=0)) ** 2 / cleaned.var(
        axis=(0, 1)
    )
    is_active = explained > np.quantile(explained, 0.8)
    pool = cleaned[..., ~is_active] / cleaned[..., ~is_active].std(axis=1, keepdims=True)
    components = np.linalg.eigh(pool @ pool.mT)[1][..., ::-1]
    nuisances = [
        [np.c_[DRIFTS, run[:, :count]] for run in components] for count in range(MOST_COMPONENTS + 1)
    ]
    denoised = np.concatenate([fit(bold, hrfs, one) for one in nuisances])
    trend = -np.median(badness(denoised, labels)[:, is_active], axis=1)
    count = np.argmax(1.05 * (trend - trend[0]) >= (trend - trend[0]).max())
    shrunk = fit(bold, hrfs, nuisances[count], FRACTIONS)
    best = badness(shrunk, labels).argmin(axis=0)
    ridge, plain = shrunk.reshape(len(FRACTIONS), len(labels), -1)[best, :, np.arange(len(best))].T, shrunk[0]
    ridge, plain = ridge - ridge.mean(axis=0), plain.reshape(len(labels), -1)
    rescaled = ridge * (ridge * plain).sum(axis=0) / (ridge**2).sum(axis=0) + plain.mean(axis=0)
    return {"B": denoised[0].reshape(len(labels), -1), "C": plain, "D": rescaled}


def person(generator: np.random.Generator, voxels: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Estimates from autocorrelated noise with five common sources, and labels in random orders."""
    noise = generator.standard_normal((RUNS, len(TIMES), voxels))
    noise += 0.2 * generator.standard_normal((RUNS, len(TIMES), 5)) @ generator.standard_normal((5, voxels))
    labels = np.concatenate([generator.permutation(TRIALS) % CLASSES for _ in range(RUNS)])
    return estimates(signal.lfilter([1], [1, -0.3], noise, axis=1), labels), labels


def within(seed: int) -> dict[tuple[str, str, str], float]:
    """How one person's trials agree with their class in other runs, in a large mask.

    Voxels are centred within each run, and then either left so or standardised.
    """
    types, labels = person(np.random.default_rng(seed), MANY_VOXELS)
    runs, scores = np.repeat(np.arange(RUNS), TRIALS), {}
    apart, alike = runs[:, None] != runs, labels[:, None] == labels
    for kind, samples in types.items():
        by_run = samples.reshape(RUNS, TRIALS, -1)
        centred = by_run - by_run.mean(axis=1, keepdims=True)
        for voxels, values in (("centred", centred), ("standardised", stats.zscore(by_run, axis=1))):
            similar = np.corrcoef(values.reshape(len(labels), -1)) * apart
            guesses = (similar @ np.eye(CLASSES)[labels]).argmax(axis=1)
            scores["accuracy", voxels, kind] = np.mean(guesses == labels)
            scores["1000 x r within a class", voxels, kind] = 1000 * similar[apart & alike].mean()
    return scores


def score(seed: int) -> list[dict]:
    """What `ocl evaluate` finds in one study."""
    generator = np.random.default_rng(seed)
    people, labels = zip(*(person(generator, VOXELS) for _ in range(PEOPLE)), strict=True)
    runs, rows = [np.repeat(np.arange(RUNS) + 1, TRIALS)] * PEOPLE, []
    quick = {"controls": "none", "search": "off", "iterations": 0, "restarts": 20, "folds": 2, "nprocs": 1}
    for kind in "BCD":
        for calibration in ([], [1, 2]):
            with tempfile.TemporaryDirectory() as folder:
                settings = quick | {"baselines": ["own"], "calibration_run": calibration, "out_dir": folder}
                summary = ocl_cli.evaluate([one[kind] for one in people], [*labels], runs=runs, **settings)
            rows += [one | {"type": kind, "calibration runs": len(calibration)} for one in summary["scores"]]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=10)
    parser.add_argument("--people", type=int, default=20, help="who are decoded within themselves")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    alone = pd.DataFrame(map(within, range(arguments.people))).agg(["mean", "sem"]).T.sort_index()
    print(f"Chance is {1 / CLASSES:.3f}. Within a person:\n{alone.round(3)}", flush=True)
    if rows := [row for seed in range(arguments.studies) for row in score(seed)]:
        groups = pd.DataFrame(rows).groupby(["method", "calibration runs", "type"])
        print(groups.balanced_accuracy.agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    main()
