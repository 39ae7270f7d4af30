"""The `smoothing` baseline, which shows what the encoder adds to a plain average over time."""

from collections.abc import Sequence
from dataclasses import replace

from ocl_cli.evaluation.cohort import Scorable
from ocl_cli.evaluation.methods import Changes, Ocl
from ocl_cli.method.outline import Outline
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.method import MethodSettings


class Smoothing(Ocl):
    """ocl with a Gaussian in place of its encoder."""

    description = "ocl's anchor with temporal smoothing in place of the encoder"
    studies = ()

    @staticmethod
    def obstacle(held_out: Scorable, training: Sequence[Scorable]) -> str | None:
        if held_out.participant.times is None:
            return "The samples are not volumes in time, so there is nothing to smooth over."
        return None

    @staticmethod
    def fit_grid(given: TrialSettings, people: Sequence[Outline]) -> list[Changes]:
        return [{"smoothing_width": 1.5}, {"smoothing_width": 6.0}]

    @staticmethod
    def expects_proportions(settings: TrialSettings) -> bool:
        return settings.proportions == "training"

    @property
    def method_settings(self) -> MethodSettings:
        given = super().method_settings
        unrepaired = replace(given, aligner=None, positions=None, svm_on=None)
        return replace(unrepaired, preset="anchored", encoder="smoothing", variant="full", init="zero")
