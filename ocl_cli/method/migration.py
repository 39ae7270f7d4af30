"""Reading models of format 1, which keep their answers and their digest."""

from typing import Any

from torch import Tensor

from ocl_cli.method.encoder import Encoder
from ocl_cli.method.model import checksum

FORMAT_1_CONSTANTS: dict[str, Any] = {
    "anatomy_ridge": 0.5,
    "contender_share": 0.0,
    "evidence_rows": 2400,
    "template_prior": 0.5,
}
"""The constants that were different then. When a default in `Constants` changes, its old value goes here."""


def from_format_1(
    description: dict[str, Any], tensors: dict[str, Tensor], encoder: Encoder
) -> dict[str, Any]:
    """Verify a format 1 description, and give its model in the present layout."""
    stored = dict(description["model"])
    settings = stored.pop("settings")
    weights = {f"encoder.{name}": weight for name, weight in encoder.state_dict().items()}
    if checksum(stored, tensors | weights) != description["digest"]:
        raise ValueError("the contents do not match their checksum")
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
        "constants": FORMAT_1_CONSTANTS,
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
