"""What the anchor keeps of the training participants."""

from dataclasses import dataclass, field

from torch import Tensor

from ocl_cli.method.alignment.anchor.second_moment import SecondMoment
from ocl_cli.method.alignment.evidence import Evidence
from ocl_cli.method.constants import Constants
from ocl_cli.method.records import stored_as


@dataclass(frozen=True)
class GroupStatistics:
    """Sums and weights over k states: the classes, then the background if there is one."""

    proportions: Tensor
    """(k,) each state's share of the labelled samples."""
    geometry: SecondMoment
    """In the kernel that samples are clustered by."""
    naming_geometry: SecondMoment
    """In the kernel that clusters are named by."""
    evidence: dict[str, Evidence] = field(metadata=stored_as("cues"))
    component_source: str | None = field(default=None, metadata=stored_as("component_view"))
    """The evidence in whose feature space further coordinates are taken."""
    components: Tensor | None = None
    """(D, c) their directions."""
    bin_seconds: float = 0.0
    """How long a stretch of volumes is pooled in the kernel."""
    temporal_coupling: float = field(default=0.0, metadata=stored_as("persistence"))
    """How much a bin's evidence counts for its neighbours."""
    dropped_components: int = field(default=0, metadata=stored_as("nuisance"))
    """How many of a participant's strongest components the kernel leaves out."""
    own_weight: float = 1.0
    """For the logits from a participant's own patterns."""
    switched: float = field(default=0.0, metadata=stored_as("exchanged"))
    """The sum over `tried` participants of the share of their classes that came out under another name."""
    tried: int = 0

    def decisive(self, constants: Constants) -> set[str]:
        """The evidence that can name the classes without help."""
        trusted = (one for one in self.evidence.values() if one.trust > constants.decisive_trust)
        return {one.name for one in trusted if one.names_classes}
