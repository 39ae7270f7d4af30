"""The experiments of the paper's supplement, on real data, with `--preset repaired`.

    python -m benchmarks.supplement WORK_DIR [scores] [steps] [variants] [noise] [separation] [literal]

Without a section it prints them all. Each accuracy is followed, in brackets, by that of the first seed's fits
on pure noise with the same labels. Fits are remembered in WORK_DIR, so empty it after changing the code.
"""

import argparse
import logging
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.model_selection import KFold

from benchmarks.studies import first_runs, held_out, study
from ocl_cli.method import fit
from ocl_cli.method.alignment.anchor.aligner import Anchor
from ocl_cli.method.context import Setup
from ocl_cli.method.encoder import load_encoder, save_encoder
from ocl_cli.participant import Labelled
from ocl_cli.progress import Progress
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.workflows.pretrain import pretrain

SETS = ("haxby", "cerebellum", "episodes", "fingers")
"""In fingers, run 1 of the held-out participants is labelled."""
VARIANTS = ("no-qr", "no-hash", "no-positions", "lstm")
DECIBELS = (10, 5, 0)
SEEDS = range(3)
FOLDS = 3
REPAIRED = {"preset": "repaired"}
ALIGNER_ALONE = REPAIRED | {"encoder": "none"}
WIDTH = {"dimensions": 32}
"""Holds the classes of all four sets, so that each variant is pretrained once."""
SCHEDULE = {"iterations": 1000, "learning_rate": 0.01}
"""A third as long as that of the shipped starts."""
VIEWS = PretrainingSettings(batch_size=4, time_points=192, validation_interval=500)

Rows = dict[str, dict[str, Any]]
"""Settings by the title of their row; `decibels` among them adds noise."""


def cross_validate(name: str, settings: dict[str, Any], seed: int, folds: int | None) -> pd.DataFrame:
    """One row for each participant, who is held out once; without `folds`, alone."""
    people, rows = study(name), []
    if (decibels := settings.get("decibels")) is not None:
        people = [with_noise(one, decibels, (seed, index)) for index, one in enumerate(people)]
    chosen = MethodSettings.from_dict(settings | {"random_seed": seed})
    for training, test in KFold(folds or len(people), shuffle=True, random_state=seed).split(people):
        start, model = time.perf_counter(), fit([people[index] for index in training], chosen)
        losses = [step["validation_loss"] for step in model.history] or [np.nan]
        for one in (people[index] for index in test):
            outcome = held_out(model, one, first_runs(one) if name.startswith("fingers") else None)
            rows.append([outcome.accuracy, losses[0], min(losses), time.perf_counter() - start])
    return pd.DataFrame(rows, columns=["accuracy", "first loss", "best loss", "seconds"])


@cache
def with_noise(one: Labelled, decibels: float, seed: tuple[int, int]) -> Labelled:
    """White noise, this far below each voxel's own variance."""
    samples = np.asarray(one.participant.samples)
    noise = np.random.default_rng(seed).standard_normal(samples.shape, dtype=np.float32)
    noisy = samples + noise * samples.std(0) * 10 ** (-decibels / 20)
    return replace(one, participant=replace(one.participant, samples=noisy))


class Supplement:
    """Each public method is a section."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cross_validate = Memory(folder, verbose=0).cache(cross_validate)

    def scores(self) -> pd.DataFrame:
        """Leaving one participant out, with seed 0."""
        rows = {"aligner alone": ALIGNER_ALONE, "repaired": REPAIRED}
        seconds = [f"{self._cross_validate(name, REPAIRED, 0, None).seconds.mean():.1f}" for name in SETS]
        timing = pd.DataFrame([seconds], index=["seconds for a fold"], columns=SETS)
        return pd.concat([self._table(rows, seeds=range(1), folds=None), timing])

    def steps(self) -> pd.DataFrame:
        """From the literal method to the repaired one, each row keeping the repairs above it."""
        repairs: Rows = {
            "paper": {"preset": "paper", "init": "random", "iterations": 30, "patience": 5},
            "+ aligner": {"aligner": "anchor"},
            "+ target": {"target_rate": 1.0, "svm_on": "target"},
            "+ rolled positions": {"positions": "rolled"},
            "+ OCL_zero": {"init": "zero"},
        }
        rows, settings = {}, {}
        for title, repair in repairs.items():
            rows[title] = settings = settings | repair
        return self._table(rows | {"aligner alone": ALIGNER_ALONE})

    def variants(self) -> pd.DataFrame:
        """The seven variants and two other starts, then the contrastive loss before and after training."""
        full = self._full()
        rows: Rows = {
            "untrained": full | {"init": "random", "iterations": 0},
            "OCL_pure": full | {"init": "random"},
            "OCL_zero": full | {"iterations": 0},
            "OCL": full,
            "OCL, published generator": full | {"init": self._from_published_generator()},
        }
        for variant in VARIANTS:
            own = REPAIRED | WIDTH | {"variant": variant}
            rows[variant] = own | {"init": self._pretrained(variant, own)}
        losses = {
            f"{title}, {column}": {
                name: f"{self._seeds(name, rows[title], SEEDS, FOLDS)[column].mean():.2f}" for name in SETS
            }
            for title in ("OCL_pure", "OCL")
            for column in ("first loss", "best loss")
        }
        return pd.concat([self._table(rows), pd.DataFrame(losses).T])

    def noise(self) -> pd.DataFrame:
        """White noise added to training and test alike."""
        methods = {"OCL": self._full(), "aligner alone": ALIGNER_ALONE}
        return self._table(
            {
                f"{title}, {level} dB": settings | {"decibels": level}
                for title, settings in methods.items()
                for level in DECIBELS
            }
        )

    def separation(self) -> pd.DataFrame:
        """Of fresh synthetic views, and of the embeddings of held-out participants."""
        folders = {
            "published generator": self._pretrained("paper", {"preset": "paper", "target_rate": 0.02}),
            "simulated evidence": self._pretrained("full", REPAIRED | WIDTH),
        }
        tables = {
            title: pd.read_csv(Path(folder) / "separation.tsv", sep="\t", index_col="stage").iloc[:, :2]
            for title, folder in folders.items()
        }
        stages = {"before": {"init": "random", "iterations": 0}, "after": {}}
        for name in SETS:
            found = {stage: _correlations(name, self._full() | more) for stage, more in stages.items()}
            tables[name] = pd.DataFrame(found, index=["correlation_within", "correlation_between"]).T
        return pd.concat(tables).round(3)

    def literal(self) -> pd.DataFrame:
        """The literal preset at d = 256, on haxby, from a random start."""
        wide = {"preset": "paper", "init": "random", "dimensions": 256, "heads": 16, "iterations": 60}
        return self._table({"d = 256, 3 layers": wide}, sets=SETS[:1], seeds=range(1))

    def _table(
        self, rows: Rows, sets: tuple[str, ...] = SETS, seeds: range = SEEDS, folds: int | None = FOLDS
    ) -> pd.DataFrame:
        def cell(name: str, settings: dict[str, Any]) -> str:
            # Noise added to noise is noise, so those rows share one control.
            control = {key: value for key, value in settings.items() if key != "decibels"}
            real = self._seeds(name, settings, seeds, folds).accuracy.mean()
            noise = self._seeds(f"{name}, as noise", control, seeds[:1], folds).accuracy.mean()
            return f"{real:.3f} ({noise:.2f})"

        return pd.DataFrame({name: {title: cell(name, one) for title, one in rows.items()} for name in sets})

    def _seeds(self, name: str, settings: dict[str, Any], seeds: range, folds: int | None) -> pd.DataFrame:
        return pd.concat([self._cross_validate(name, settings, seed, folds) for seed in seeds])

    def _full(self) -> dict[str, Any]:
        return REPAIRED | WIDTH | {"init": self._pretrained("full", REPAIRED | WIDTH)}

    def _pretrained(self, name: str, settings: dict[str, Any]) -> str:
        """The folder of a start with these settings."""
        if not (self._folder / name / "encoder.json").exists():
            network = NetworkSettings(**settings, **SCHEDULE)
            pretrain(self._folder / name, network, VIEWS, RunSettings(device="cpu"))
        return str(self._folder / name)

    def _from_published_generator(self) -> str:
        """The repaired network's shape, pretrained on rotated Gaussian groups of voxels."""
        shape = {"preset": "paper", "layers": 1, "window": 32, "positions": "rolled", "target_rate": 0.02}
        encoder = load_encoder(Path(self._pretrained("rotations", shape | WIDTH)), "cpu")
        encoder.architecture = replace(encoder.architecture, aligned=True)
        save_encoder(encoder, folder := self._folder / "rotations, aligned", {"generator": "published"})
        return str(folder)


def _correlations(name: str, settings: dict[str, Any]) -> np.ndarray:
    """The mean correlation of two rows from different runs, within and between classes."""
    people, found = study(name), []
    for training, test in KFold(FOLDS, shuffle=True, random_state=0).split(people):
        model = fit([people[index] for index in training], MethodSettings(**settings))
        for one in (people[index] for index in test):
            embedding = model.decode(one.participant).embedding[one.has_class, : settings["dimensions"]]
            labels, runs = one.labels[one.has_class], one.participant.runs[one.has_class]
            pairs, same, apart = np.corrcoef(embedding), labels == labels[:, None], runs != runs[:, None]
            found.append([pairs[same & apart].mean(), pairs[~same & apart].mean()])
    return np.mean(found, 0)


def share_anchors() -> None:
    """Rows differ only after the anchor, so it is fitted once for each fold. That saves much time."""
    fit_anchor, fitted = Anchor.fit, {}

    def remembered(training: list[Labelled], setup: Setup, progress: Progress) -> Any:
        key = *training, setup.settings.random_seed
        if key not in fitted:
            fitted[key] = fit_anchor(training, setup, progress)
        return fitted[key]

    Anchor.fit = remembered


def main() -> None:
    sections = [name for name in vars(Supplement) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="WORK_DIR")
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(sections)}")
    logging.disable(logging.WARNING)
    share_anchors()
    for name in arguments.sections or sections:
        section = getattr(Supplement(arguments.folder), name)
        print(f"\n{name}: {section.__doc__}\n{section().to_string()}", flush=True)


if __name__ == "__main__":
    main()
