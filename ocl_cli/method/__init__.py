"""The method: arrays in, arrays out.

A participant is standardised and factored (`standardise`, `factor`), brought into the group's frame
(`anchor`), encoded (`network`) and classified (`classifier`, `doubt`). `fitting` makes a `model` of these.
"""

from ocl_cli.method.decoding.confidence import planned_evidence
from ocl_cli.method.decoding.suggestions import suggest
from ocl_cli.method.devices import resolve_device
from ocl_cli.method.fitting import check_training, fit, fit_by_site, refit_classifier
from ocl_cli.method.merging import merge
from ocl_cli.method.model import Decoding, Model
from ocl_cli.method.preprocessing.voxels import rank_voxels
from ocl_cli.method.storage import load_model, save_model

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
