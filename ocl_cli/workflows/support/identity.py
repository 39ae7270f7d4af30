"""Whose labels a model saw, and whether a participant is one of them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ocl_cli.bids import Study
from ocl_cli.bids.loading.cache import content_digest
from ocl_cli.errors import DataError
from ocl_cli.findings import listed
from ocl_cli.method import Model, load_model
from ocl_cli.method.storage import DESCRIPTION_FILE
from ocl_cli.settings.method import MethodSettings
from ocl_cli.workflows.support.provenance import data_set_name, start_folder

logger = logging.getLogger(__name__)

_TWINS = "sub-{} has the same images as sub-{}. Trained on one, a model scores too well on the other."


def describe_participant(study: Study, name: str) -> dict[str, Any]:
    """What a model keeps about a training participant, so as to know them again."""
    return {
        "name": name,
        "data_set": data_set_name(study.raw),
        "fingerprint": study.fingerprint(name),
        "images": _image_digests(study, name),
    }


def labels_seen(model: Model) -> list[dict[str, Any]]:
    """The records of everybody whose labels shaped the model, in its own fit or in that of its start."""
    own = [entry for entry in model.provenance.get("participants", []) if entry["name"] in model.seen]
    unrecorded = sorted(set(model.seen) - {entry["name"] for entry in own})
    own += [{"name": name, "data_set": "", "images": []} for name in unrecorded]
    return [*own, *model.provenance.get("start", [])]


def seen_by_start(method: MethodSettings) -> list[dict[str, Any]]:
    """The same records for `--init`. Only a fitted model has any."""
    folder = start_folder(method)
    return labels_seen(load_model(folder)) if folder and (folder / DESCRIPTION_FILE).exists() else []


def check_start(method: MethodSettings, study: Study, names: Sequence[str]) -> None:
    """Refuse to hold out participants whose labels are in the starting weights already."""
    records = seen_by_start(method)
    if seen := [f"sub-{name}" for name in names if records and _is_among(records, study, name)]:
        raise DataError(
            f"--init {method.init} was fitted on the labels of {listed(seen)}, so no model that starts from "
            "it holds them out.\nDrop --init, give one from `ocl pretrain`, or select other participants."
        )


def saw_labels(model: Model, study: Study, name: str) -> bool:
    """Whether the model was trained on this person's labels."""
    return _is_among(labels_seen(model), study, name)


def is_in_sample(model: Model, study: Study, name: str) -> bool:
    """Whether the model was trained on this person's labels, or on their images under another label."""
    if saw_labels(model, study, name):
        return True
    if twins := _twins(labels_seen(model), study, name):
        logger.warning(_TWINS.format(name, twins[0]))
    return bool(twins)


def twin_warnings(study: Study, names: Sequence[str]) -> list[str]:
    """A sentence for each participant who has an image of an earlier one."""
    owners: dict[str, str] = {}
    pairs = [
        (name, owners.setdefault(image, name)) for name in names for image in _image_digests(study, name)
    ]
    return [_TWINS.format(name, owner) for name, owner in dict.fromkeys(pairs) if name != owner]


def _is_among(records: Sequence[Mapping[str, Any]], study: Study, name: str) -> bool:
    """Data sets reuse labels such as sub-01.

    A namesake counts as somebody else only when the data sets have different names and no image is the same;
    in doubt, it is the same person.
    """
    twins = _twins(records, study, name)
    if any(twin.endswith(name) or name.endswith(twin) for twin in twins):  # --dataset prefixes the labels.
        return True
    elsewhere = [entry["data_set"] for entry in records if entry["name"] == name]
    if not elsewhere:
        return False
    here = data_set_name(study.raw)
    if twins or not here or any(data_set in ("", here) for data_set in elsewhere):
        return True
    logger.warning(
        "The model saw a sub-%s of the data set %r. The sub-%s of %r is taken to be another person.",
        *(name, elsewhere[0], name, here),
    )
    return False


def _twins(records: Sequence[Mapping[str, Any]], study: Study, name: str) -> list[str]:
    images = set(_image_digests(study, name))
    return [entry["name"] for entry in records if images & set(entry["images"])]


def _image_digests(study: Study, name: str) -> list[str]:
    return [content_digest(image)[:16] for image in study.images(name)]
