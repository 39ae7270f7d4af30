"""The neural encoders, their loss and their training.

`layers` holds the four parts of an OCL layer. `paper` joins them as
published, and `anchored` so that they work on the anchor's coordinates, after the layers of `adaptation`.
"""

from ocl_cli.method.encoder.adaptation import Adaptation
from ocl_cli.method.encoder.base import Encoder, encode
from ocl_cli.method.encoder.building import Smallest, average_encoders, build_encoder, check_start
from ocl_cli.method.encoder.lags import attention_by_lag
from ocl_cli.method.encoder.series import OwnSamples, Series, Steps
from ocl_cli.method.encoder.smoothing import smooth
from ocl_cli.method.encoder.storage import encoder_state, load_encoder, restore_encoder, save_encoder
from ocl_cli.method.encoder.training.loop import Trained, train_encoder

__all__ = [
    "Adaptation",
    "Encoder",
    "OwnSamples",
    "Series",
    "Smallest",
    "Steps",
    "Trained",
    "attention_by_lag",
    "average_encoders",
    "build_encoder",
    "check_start",
    "encode",
    "encoder_state",
    "load_encoder",
    "restore_encoder",
    "save_encoder",
    "smooth",
    "train_encoder",
]
