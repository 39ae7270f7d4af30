"""Active learning: which labels would settle the most."""

import numpy as np
from scipy.special import entr, softmax

from ocl_cli.method.model import Decoding, Model
from ocl_cli.participant import UNKNOWN, Array, Labels, Participant


def suggest(
    model: Model, participant: Participant, known: Labels | None, count: int, decoding: Decoding | None = None
) -> tuple[Array, Array]:
    """The rows most worth labelling, best first, and for each roughly how many samples it settles.

    A typical member of a doubtfully named cluster settles that whole cluster, so such rows come first. Then
    come the rows that lie between two clusters. A caller who has decoded the participant passes that on.
    """
    decoding = decoding or model.decode(participant, known)
    membership = decoding.clusters
    clusters, (second, first) = membership.argmax(1), np.sort(membership, axis=1)[:, -2:].T
    typicality = (1 - entr(membership).sum(1) / np.log(len(model.classes))).clip(0)
    cluster_doubt = entr(decoding.naming).sum(1) * membership[participant.usable].sum(0)
    worth = participant.usable.astype(float)
    if not model.settings.published and model.states.background:
        # A label is worth little where the sample is probably rest.
        worth *= (
            1 - softmax(model.decoder.sharpness * decoding.embedding[:, : len(model.states)], axis=1)[:, -1]
        )

    available = participant.usable.copy() if known is None else participant.usable & (known == UNKNOWN)
    rows, gains = [], []
    for _ in range(min(count, int(available.sum()))):
        gain = np.where(
            available, worth * np.maximum(cluster_doubt[clusters] * typicality, 1 - first + second), -1
        )
        row = int(gain.argmax())
        rows.append(row)
        gains.append(gain[row])
        available[row] = False
        worth[clusters == clusters[row]] *= model.constants.repeat_discount
        cluster_doubt *= model.constants.doubt_left
    return np.array(rows, dtype=int), np.array(gains)
