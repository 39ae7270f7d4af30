"""Small series and encoders for the network's tests."""

import torch

from ocl_cli.method.encoder import Series, build_encoder
from ocl_cli.settings.network import NetworkSettings

VARIANTS = ["full", "no-qr", "no-hash", "no-positions", "lstm"]


def blocks(seed=0, rows=96, classes=4, columns=None, noise=0.8, timed=True, run_rows=48):
    """Blocks of eight rows, each with its class's column raised, in an order of their own."""
    random = torch.Generator().manual_seed(seed)
    rounds = [torch.randperm(classes, generator=random) for _ in range(rows // (8 * classes) + 1)]
    labels = torch.cat(rounds).repeat_interleave(8)[:rows]
    columns = columns or classes
    values = torch.eye(columns)[labels] + noise * torch.randn(rows, columns, generator=random)
    row = torch.arange(rows)
    times = (row % run_rows) * 2.0 if timed else None
    return Series(values, row // run_rows, times, torch.ones(rows, dtype=torch.bool), labels)


def stirred(**settings):
    """An encoder whose every weight is random, so that no branch is shut."""
    encoder = build_encoder(NetworkSettings(**{"init": "random", "layers": 2} | settings), "cpu")
    random = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in encoder.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=random)
    return encoder


def accuracy(embedding, series):
    return float((embedding.argmax(1) == series.labels).float().mean())


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))
