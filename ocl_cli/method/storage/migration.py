"""Models of earlier formats. Each is verified as it was stored, and keeps its answers and its digest."""

from typing import Any

from torch import Tensor

from ocl_cli.method.encoder import Encoder
from ocl_cli.method.model import checksum
from ocl_cli.method.storage.records import PINNED

DAMAGED = "the contents do not match their checksum"

_FORMAT_1_CONSTANTS = {
    "anatomy_ridge": 0.5,
    "contender_share": 0.0,
    "evidence_rows": 2400,
    "template_prior": 0.5,
}
"""Format 1 stored no constants. These differ from the pinned ones."""


def upgraded(description: dict[str, Any], tensors: dict[str, Tensor], encoder: Encoder) -> dict[str, Any]:
    """Verify the description of an earlier format, and give its model in the present layout."""
    tensors = with_weights(tensors, encoder)
    if description["format_version"] == 1:
        return _from_format_1(description, tensors) | {"format_version": 1}
    return _from_format_2(description, tensors, encoder.stored_architecture)


def with_weights(tensors: dict[str, Tensor], encoder: Encoder) -> dict[str, Tensor]:
    """A model's tensors and its encoder's, under the names that checksums give them."""
    return tensors | {f"encoder.{name}": weight for name, weight in encoder.state_dict().items()}


def _from_format_2(
    description: dict[str, Any], tensors: dict[str, Tensor], architecture: dict[str, Any]
) -> dict[str, Any]:
    """Its checksum covers the description, and its digest the tensors."""
    stored = dict(description["model"])
    aliases = stored.pop("aliases")  # Only a model that was first stored in format 1 has any.
    hashed = {name: value for name, value in stored.items() if name != "fingerprints"}
    hashed["settings"] = [stored["settings"][name] for name in ("preset", "alpha", "random_seed")]
    found = checksum(hashed | {"architecture": architecture}, tensors)
    if (checksum(description["model"], {}), aliases.get(found, found)) != (
        description["checksum"],
        description["digest"],
    ):
        raise ValueError(DAMAGED)
    return _with_one_head(stored) | {"format_version": 1 if aliases else 2}


def _with_one_head(stored: dict[str, Any]) -> dict[str, Any]:
    """Its adaptation was one head of today's layers, whose steps the aligner and the constants held."""
    anchor, old, tunings = dict(stored["anchor"]), stored["constants"], {}
    shape = {
        "layers": old["adapting_layers"],
        "layers_with_labels": old["calibrated_layers"],
        "sharpness": old["adapting_gain"],
        "damping": old["damping"],
        "passes": old["adapting_passes"],
        "final_passes": old["final_passes"],
    }
    for mode, key in (("plain", "route"), ("calibrated", "calibrated_route")):
        if route := anchor.get(key):
            anchor[key], tunings[mode] = route["weights"], {"one_head": route["steps"] | shape}
    constants = {name: value for name, value in old.items() if name in PINNED["constants"]}
    return stored | {"anchor": anchor, "constants": constants, "tunings": tunings}


def _from_format_1(description: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    stored = dict(description["model"])
    settings = stored.pop("settings")
    if checksum(stored, tensors) != description["digest"]:
        raise ValueError(DAMAGED)
    # That digest left the settings out, but the commands recorded them a second time.
    recorded = description["provenance"].get("settings", {})
    if edited := [
        name for name, value in settings.items() if recorded.get(name, value) != value and name != "init"
    ]:
        raise ValueError(f"{', '.join(edited)} was changed after fitting")
    decoder = {name: stored.pop(name) for name in ("classifier", "sharpness")}
    anchor = _anchor(dict(stored["anchor"])) if stored["anchor"] else {}
    return stored | {
        "settings": settings,
        "constants": _FORMAT_1_CONSTANTS,
        "anchor": anchor,
        "decoder": decoder,
    }


def _anchor(anchor: dict[str, Any]) -> dict[str, Any]:
    """Each kind of evidence now keeps its own state."""
    del anchor["classes"], anchor["voxels"]
    evidence = dict(anchor["cues"])
    if template := anchor.pop("template"):
        evidence["shared stimulus"] = evidence.get("shared stimulus", {}) | template
    evidence["labels"] = {
        "own_weight": anchor.pop("calibrated_own_weight"),
        "weight": anchor.pop("calibration_weight"),
    }
    return anchor | {"cues": evidence}
