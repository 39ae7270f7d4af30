"""Small BIDS trees, written file by file, so that each test shows the input that it is about."""

import json
import zlib

import nibabel as nib
import numpy as np

from ocl_cli.bids import open_study
from ocl_cli.bids.metadata.confounds import MOTION
from ocl_cli.settings.inputs import InputSettings

SHAPE = (4, 3, 2)
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
EVENTS = [(4, 10, "face"), (24, 10, "house"), (44, 10, "cat")]
PIPELINE = "derivatives/fmriprep"


def noise(name, *shape):
    return np.random.default_rng(zlib.crc32(name.encode())).normal(1000, 10, shape).astype(np.float32)


def columns(values):
    """(T, V) from an (x, y, z, T) array, in the reader's order of voxels."""
    return values.reshape(-1, values.shape[-1], order="F").T


class Tree:
    """A raw data set with a TR of 2 s, and derivatives below it."""

    def __init__(self, root):
        self.root = root
        self.json("dataset_description.json", {"Name": "test", "BIDSVersion": "1.10.0"})
        self.json("bold.json", {"RepetitionTime": 2})

    def path(self, name, pipeline=""):
        """A name that starts with sub- goes into that participant's func folder."""
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        is_functional = name.startswith("sub-") and "/" not in name
        path = self.root.joinpath(pipeline, *([*folders, "func"] if is_functional else []), name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def json(self, name, content, pipeline=""):
        path = self.path(name, pipeline)
        path.write_text(json.dumps(content))
        return path

    def table(self, name, header, rows, pipeline=""):
        path = self.path(name, pipeline)
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]), encoding="utf-8")
        return path

    def image(self, name, values, pipeline="", affine=AFFINE, step=2):
        image = nib.Nifti1Image(values, affine)
        image.header["pixdim"][4] = step
        image.to_filename(path := self.path(name, pipeline))
        return path

    def bold(self, stem, values=None, pipeline=PIPELINE, ending="desc-preproc_bold.nii.gz", **options):
        values = noise(stem, *SHAPE, 40) if values is None else values
        return self.image(f"{stem}_{ending}", values, pipeline, **options)

    def events(self, stem, rows=EVENTS, header=("onset", "duration", "trial_type")):
        return self.table(f"{stem}_events.tsv", header, rows)

    def confounds(self, stem, count=40, suffix="timeseries", **more):
        values = dict(zip(MOTION, noise(stem, 6, count) - 1000, strict=True)) | more
        rows = zip(*values.values(), strict=True)
        return self.table(f"{stem}_desc-confounds_{suffix}.tsv", values, rows, PIPELINE)

    def run(self, stem="sub-01_task-x", values=None, space=""):
        """An image with its events."""
        self.events(stem)
        return self.bold(stem + (f"_space-{space}" if space else ""), values)

    def estimates(self, stem, rows, header=("trial_type",), values=None):
        self.table(f"{stem}_betaseries.tsv", header, rows, PIPELINE)
        values = noise(stem, *SHAPE, len(rows)) if values is None else values
        return self.image(f"{stem}_betaseries.nii.gz", values, PIPELINE)

    def open(self, participants=None, work_dir=None, **settings):
        study = open_study(self.root, InputSettings(**settings), participants, work_dir)
        study.check()
        return study

    def load(self, name="01", **settings):
        return self.open(**settings).load(name)
