"""Scores, intervals and tests. The participant is the unit of every interval and comparison."""

from ocl_cli.evaluation.statistics.inference import LEVEL, holm, interval, paired_tests, score_interval
from ocl_cli.evaluation.statistics.scores import (
    balanced_accuracy,
    calibration_error,
    ranks,
    reliability,
    score,
)

__all__ = [
    "LEVEL",
    "balanced_accuracy",
    "calibration_error",
    "holm",
    "interval",
    "paired_tests",
    "ranks",
    "reliability",
    "score",
    "score_interval",
]
