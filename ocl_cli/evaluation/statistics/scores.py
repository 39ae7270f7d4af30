"""The accuracy of one participant's predictions, and how far their confidence can be trusted."""

import numpy as np
import pandas as pd

from ocl_cli.participant import Array

_CONFIDENCE_EDGES = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1)


def balanced_accuracy(truth: Array, predicted: Array) -> float:
    """The mean recall of the classes that occur in `truth`."""
    classes = np.unique(truth, return_inverse=True)[1]
    return float(np.mean(np.bincount(classes, truth == predicted) / np.bincount(classes)))


def score(truth: Array, predicted: Array) -> dict[str, float]:
    """Both accuracies, each with the most that a guesser can expect."""
    counts = np.unique(truth, return_counts=True)[1]
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "balanced_accuracy": balanced_accuracy(truth, predicted),
        "chance": float(counts.max() / counts.sum()),
        "balanced_chance": 1 / len(counts),
        "n_samples": len(truth),
    }


def reliability(confidence: Array, correct: Array) -> pd.DataFrame:
    """For each band of confidence that occurs: the mean confidence, and how often it was right."""
    band = np.digitize(confidence, _CONFIDENCE_EDGES[1:-1], right=True)
    return pd.DataFrame(
        {
            "above": _CONFIDENCE_EDGES[index],
            "up_to": _CONFIDENCE_EDGES[index + 1],
            "confidence": confidence[band == index].mean(),
            "accuracy": correct[band == index].mean(),
            "n_samples": int(np.sum(band == index)),
        }
        for index in np.unique(band)
    )


def calibration_error(bands: pd.DataFrame) -> float:
    """The mean gap between confidence and accuracy, from the table of `reliability`."""
    return float(np.average((bands.confidence - bands.accuracy).abs(), weights=bands.n_samples))
