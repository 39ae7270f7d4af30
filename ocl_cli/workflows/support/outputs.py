"""The tables that are written for each participant."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ocl_cli.bids import Recording, RunFile, Study
from ocl_cli.bids.derivatives import Derivatives, check_settings, read_record, sidecar_of, write_table
from ocl_cli.method import Decoding, Model
from ocl_cli.settings.running import RunSettings

logger = logging.getLogger(__name__)

_PREDICTION_COLUMNS = {
    "predicted": {"Description": "The class that the model chose."},
    "confidence": {"Description": "The model's estimate of the probability that this class is right."},
    "trial_type": {"Description": "The true class; n/a where it is unknown or no class."},
    "scored": {"Description": "1 for rows that count toward the score: usable, labelled, not calibration."},
}


def open_outputs(study: Study, out_dir: Path, running: RunSettings) -> Derivatives:
    """The output folder of an analysis of `study`. It takes no link from an analysis of other data."""
    earlier = Derivatives(out_dir)
    # An analysis that has the folder to itself keeps its links' names, so that they follow data that moved.
    taken, ending = earlier.recorded_links, running.name or "_unnamed" * earlier.has_named_analyses
    links = {
        role if taken.get(role) in (None, root.as_uri()) else role + ending: root
        for role, root in study.links.items()
    }
    return Derivatives(out_dir, running.name, links)


def check_tables(
    out: Derivatives,
    recording: Recording,
    suffix: str,
    settings: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Refuse to replace tables that were made with other settings."""
    for file in recording.files:
        path = out.participant_file(file.entities, suffix)
        check_settings(path, read_record(sidecar_of(path)).get("Settings", {}), settings, overwrite)


def common_entities(recording: Recording) -> dict[str, str]:
    """The entities that all of a participant's files share, but for `run`."""
    first, *rest = (file.entities for file in recording.files)
    return {k: value for k, value in first.items() if k != "run" and all(e.get(k) == value for e in rest)}


@dataclass(frozen=True, eq=False)
class Result:
    """One participant decoded by one model, ready to be written."""

    out: Derivatives
    settings: Mapping[str, Any]
    recording: Recording
    model: Model
    decoding: Decoding
    in_sample: bool
    """Whether the model saw this participant's labels."""

    @property
    def name(self) -> str:
        return self.recording.participant.name

    @property
    def calibrated(self) -> bool:
        """Whether the participant's calibration labels were used."""
        return self.recording.known is not None and self.model.uses_calibration

    def log_notes(self) -> None:
        for note in self.decoding.notes:
            logger.log(
                logging.WARNING if self.decoding.ambiguous else logging.INFO, "sub-%s: %s", self.name, note
            )

    def sidecar(self, description: str, files: Iterable[RunFile], *notes: str) -> dict[str, Any]:
        """Where a table came from, and how far it can be trusted."""
        return {
            "Description": description,
            "Sources": self.out.uris(source for file in files for source in file.sources),
            "ModelHash": self.model.digest,
            "LabelsUsedInTraining": self.in_sample,
            "LabelsUsedForCalibration": self.calibrated,
            "Evidence": list(self.decoding.evidence),
            "Ambiguous": self.decoding.ambiguous,
            "Notes": [*notes, *self.decoding.notes],
            "Settings": self.settings,
        }

    def write_embeddings(self, *notes: str) -> list[Path]:
        embedding = pd.DataFrame(self.decoding.embedding, columns=list(self.model.dimensions))
        paths = []
        for file in self.recording.files:
            sidecar = self.sidecar(
                "One row per sample, in coordinates that participants share.", [file], *notes
            )
            if file.repetition_time and self.recording.participant.kind == "volumes":
                sidecar["SamplingFrequency"] = 1 / file.repetition_time
            path = self.out.participant_file(file.entities, "timeseries")
            paths.append(write_table(path, embedding.iloc[file.rows], sidecar))
        return paths

    def write_predictions(self, *notes: str) -> list[Path]:
        probabilities = zip(self.model.classes, self.decoding.probabilities.T, strict=True)
        ours = pd.DataFrame(
            {
                "predicted": self.decoding.predicted,
                "confidence": self.decoding.confidence.astype(float).round(6),
                "scored": self.recording.scored.astype(int),
                **{f"probability_{name}": column.astype(float).round(6) for name, column in probabilities},
            }
        )
        paths = []
        for file in self.recording.files:
            copied = file.table.rename(columns={name: f"source_{name}" for name in ours})
            table = pd.concat(
                [part.reset_index(drop=True) for part in (copied, ours.iloc[file.rows])], axis=1
            )
            sidecar = self.sidecar("One row per sample, in the order of the input.", [file], *notes)
            sidecar |= {"Classes": list(self.model.classes), **_PREDICTION_COLUMNS}
            paths.append(write_table(self.out.participant_file(file.entities, "predictions"), table, sidecar))
        return paths

    def write_transform(self, *notes: str) -> Path:
        recording = self.recording
        voxels, matrix = self.model.voxel_map(recording.participant, recording.known)
        table = pd.DataFrame(matrix, columns=list(self.model.dimensions[: matrix.shape[1]]))
        places = pd.DataFrame({"voxel": voxels, **recording.grid.places(voxels)})
        sidecar = self.sidecar(
            "The linear map from standardised voxels to anchor coordinates. The encoder that follows it is "
            "not linear, so it does not reproduce the embeddings.",
            recording.files,
            *notes,
        )
        sidecar["voxel"] = {"Description": "The flat index from 0, with the first axis fastest."}
        path = self.out.participant_file(common_entities(recording), "transform")
        return write_table(path, pd.concat([places, table], axis=1), sidecar)
