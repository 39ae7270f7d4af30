"""The method: arrays in, arrays out.

A `model` is an aligner (`alignment`), an `encoder` and a decoder (`decoding`). A preset picks one of each.
They are built from `numerics`, `constants` holds their tuning, and `storage` reads and writes them.
"""

from ocl_cli.method.decoding.suggestions import suggest
from ocl_cli.method.devices import resolve_device
from ocl_cli.method.fitting import fit, fit_by_site, refit_classifier
from ocl_cli.method.merging import merge
from ocl_cli.method.model import Decoding, Model
from ocl_cli.method.planning import check_training, planned_evidence
from ocl_cli.method.storage.models import load_model, save_model
from ocl_cli.method.voxels import rank_voxels

__all__ = [
    "Decoding",
    "Model",
    "check_training",
    "fit",
    "fit_by_site",
    "load_model",
    "merge",
    "planned_evidence",
    "rank_voxels",
    "refit_classifier",
    "resolve_device",
    "save_model",
    "suggest",
]
