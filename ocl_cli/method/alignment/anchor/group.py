"""What the anchor keeps of the training participants."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np
from torch import Tensor

from ocl_cli.method.alignment.anchor.second_moment import SecondMoment
from ocl_cli.method.alignment.evidence import Evidence
from ocl_cli.method.constants import Constants
from ocl_cli.method.encoder import Steps
from ocl_cli.method.records import stored_as


@dataclass(frozen=True)
class Route:
    """How a participant's evidence is weighed, and then adapted by the encoder, with no search."""

    weights: dict[str, float]
    """For each kind of evidence."""
    steps: Steps

    @classmethod
    def merge(cls, routes: Sequence["Route | None"], shares: Sequence[float]) -> "Route | None":
        """The sites' mean, if sites with at least half of the participants chose a route."""
        chosen = [(route, share) for route, share in zip(routes, shares, strict=True) if route]
        if (total := sum(share for _, share in chosen)) < 0.5:
            return None
        names = sorted({name for route, _ in chosen for name in route.weights})
        weights = {n: sum(share * route.weights.get(n, 0) for route, share in chosen) / total for n in names}
        steps = sum(share / total * np.array(astuple(route.steps)) for route, share in chosen)
        return cls(weights, Steps(*np.asarray(steps).tolist()))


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
    run_length: float = 0.0
    """The mean number of usable samples in a run."""
    route: Route | None = None
    """For somebody without a label of every class. None where the search did better."""
    calibrated_route: Route | None = None
    """Likewise for somebody with them."""

    @property
    def naming(self) -> set[str]:
        """The evidence that told the classes apart between participants."""
        return {name for name, one in self.evidence.items() if one.names_classes and one.prior_weight}

    def decisive(self, constants: Constants) -> set[str]:
        """The evidence that can name the classes without help."""
        trusted = (one for one in self.evidence.values() if one.trust > constants.decisive_trust)
        return {one.name for one in trusted if one.names_classes}
