"""The neural encoders, their loss and their training.

The default encoder's first layers attend across a participant's `runs` (`adaptation`), and its later ones
over time (`anchored`). `paper` is the published network, and `layers` holds the parts of an OCL layer.
"""

from ocl_cli.method.encoder.adaptation import MODES, Tuning
from ocl_cli.method.encoder.base import Encoder, encode, encode_all
from ocl_cli.method.encoder.building import Smallest, average_encoders, build_encoder, check_start
from ocl_cli.method.encoder.lags import attention_by_lag
from ocl_cli.method.encoder.series import OwnSamples, Series
from ocl_cli.method.encoder.training.loop import Trained, train_encoder
from ocl_cli.method.encoder.training.tuning import fine_tune
from ocl_cli.method.storage.encoders import encoder_state, load_encoder, restore_encoder, save_encoder

__all__ = [
    "MODES",
    "Encoder",
    "OwnSamples",
    "Series",
    "Smallest",
    "Trained",
    "Tuning",
    "attention_by_lag",
    "average_encoders",
    "build_encoder",
    "check_start",
    "encode",
    "encode_all",
    "encoder_state",
    "fine_tune",
    "load_encoder",
    "restore_encoder",
    "save_encoder",
    "train_encoder",
]
