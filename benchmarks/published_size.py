"""The published encoder at its published size: T 2000, V 19,742, d 256, 16 heads, 32 layers.

    python -m benchmarks.published_size [--device cpu]

Times inference beside a plain version with the same weights, one training step, and the generator.
"""

import argparse
import itertools
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ocl_cli.method.encoder import Encoder, Series, build_encoder, encode
from ocl_cli.method.encoder.layers.positions import sinusoids
from ocl_cli.method.encoder.layers.qr import orthogonalise
from ocl_cli.pretraining.objective import pretraining_loss
from ocl_cli.pretraining.plan import TEST, Plan
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings


@torch.no_grad()
def plain_forward(encoder: Encoder, rows: Tensor) -> Tensor:
    """The paper's steps, one by one: a Householder QR of all columns, and attention weights written out."""
    shape = encoder.architecture
    d = shape.dimensions
    for layer in encoder.get_submodule("layers").children():
        q, r = torch.linalg.qr(rows)
        signs = r.diagonal()[:d].sign()
        q, r = q[:, :d] * signs, r[:d] * signs[:, None]
        bucket = layer.hash(r.T.flatten())
        signature = layer.signature(bucket * shape.hash_width / r.numel() ** 0.5)
        tokens = torch.cat([len(q) ** 0.5 * q, signature.expand_as(q)], dim=1)
        tokens = layer.input_norm(tokens + sinusoids(len(q), 2 * d, shape.window, rows.device))
        queries, keys, values = (part.transpose(0, 1) for part in layer.mixer.split(tokens))
        weights = (queries @ keys.mT / queries.shape[-1] ** 0.5).softmax(-1)
        tokens = layer.mixer_norm(tokens + layer.mixer.merge((weights @ values).transpose(0, 1)))
        rows = layer.output(layer.output_norm(tokens + layer.feed_forward(tokens)))
    return rows


def timed(work: Callable[[], object], device: str, repeats: int) -> dict[str, float]:
    """The median time, after a warm-up if there are repeats, and the peak memory, weights and input included.

    On the CPU the peak is the process's so far, so cheap work must be measured first.
    """
    on_gpu, seconds = device != "cpu", []
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(repeats + 2 * (repeats > 1)):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    peak = (
        torch.cuda.max_memory_allocated()
        if on_gpu
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    return {"seconds": statistics.median(seconds[-repeats:]), "peak_gb": peak / 1e9}


def measure(device: str = "cuda") -> list[dict[str, object]]:
    """One row for each piece of work: `work`, `seconds`, `peak_gb` and, where it applies, `difference`.

    A difference is from our inference on `device`, relative to that result's norm.
    """
    network = NetworkSettings(preset="paper", size="paper", init="random")
    plan, repeats = Plan(network, PretrainingSettings()), 1 if device == "cpu" else 5
    encoder = build_encoder(network, device)
    view = plan.batch(TEST, 0, device).take(slice(1))
    view = view._replace(values=view.values.clone())
    series = Series(view.values, view.runs, None, view.usable)[0]
    rows: list[dict[str, object]] = []

    def record(name: str, work: Callable[[], object], compare: bool = False) -> None:
        rows.append({"work": name} | timed(work, device, repeats))
        if compare:
            ours = encode(encoder, series)
            rows[-1]["difference"] = float((torch.as_tensor(work()) - ours).norm() / ours.norm())

    def step(bfloat16: bool) -> None:
        pretraining_loss(encoder, encoder, view, plan, bfloat16).backward()
        encoder.zero_grad()

    def at_a_new_length() -> Tensor:
        return encode(encoder, series[: next(lengths)])

    lengths = itertools.count(plan.rows - 1, -1)
    record("inference", partial(encode, encoder, series))
    record("inference, plain with a full QR", partial(plain_forward, encoder, series.values), compare=True)
    if device != "cpu":
        record("inference, each time at another length", at_a_new_length)
        record("forward and backward, bfloat16", partial(step, True))
    record("forward and backward", partial(step, False))
    encoder.saves_memory = True
    record("forward and backward, recomputing", partial(step, False))
    hidden = series.values[:, :256].contiguous()
    record("one 2000 x 256 QR, Cholesky", partial(orthogonalise, hidden, series.usable, 256))
    record("one 2000 x 256 QR, Householder", partial(torch.linalg.qr, hidden))
    record("generating a base matrix and two views", partial(plan.batch, TEST, 0, device))
    return rows


if __name__ == "__main__":
    import pandas as pd

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    print(pd.DataFrame(measure(parser.parse_args().device)).to_string(index=False, na_rep=""))
