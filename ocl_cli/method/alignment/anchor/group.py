"""What the anchor keeps of the training participants."""

from dataclasses import dataclass

from torch import Tensor

from ocl_cli.method.alignment.anchor.cues import AMPLITUDE, DECISIVE_TRUST, Cue
from ocl_cli.method.alignment.anchor.geometry import Geometry
from ocl_cli.method.alignment.anchor.views import Template
from ocl_cli.participant import Array


@dataclass(frozen=True)
class Anchor:
    """Group statistics over k states: the classes, then the background if there is one."""

    classes: int
    proportions: Tensor
    """(k,) each state's share of the labelled samples."""
    geometry: Geometry
    """In the kernel that samples are clustered by."""
    naming_geometry: Geometry
    """In the kernel that clusters are named by."""
    cues: dict[str, Cue]
    voxels: Array | None
    """The grid indices of the common space, if there is one."""
    template: Template | None
    component_view: str | None
    """The view that further coordinates are taken from."""
    components: Tensor | None
    """(D, c) their directions in that view."""
    bin_seconds: float = 0.0
    """How long a stretch of volumes is pooled in the search."""
    persistence: float = 0.0
    """How much a bin's evidence counts for its neighbours."""
    nuisance: int = 0
    """How many of a participant's strongest components the search ignores."""
    own_weight: float = 1.0
    """For the logits from a participant's own patterns."""
    calibrated_own_weight: float = 0.0
    """The same for a participant with labels for every class; 0 where that was not rehearsed."""
    calibration_weight: float = 0.0
    """For such a participant's logits from those labels alone."""
    exchanged: float = 0.0
    """The sum over `tried` participants of the share of their classes that came out under another name."""
    tried: int = 0

    @property
    def decisive_cues(self) -> set[str]:
        """The cues that can name the classes without help."""
        return {name for name, cue in self.cues.items() if name != AMPLITUDE and cue.trust > DECISIVE_TRUST}
