"""The processes that `torchrun` started, or this one alone, and the signals that ask them to stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from ocl_cli.errors import UsageError


@dataclass(frozen=True)
class Processes:
    """This process's place among those that train one model together."""

    device: str
    rank: int = 0
    count: int = 1

    def mean(self, values: Tensor) -> Tensor:
        """The mean over all processes, each of which must call this."""
        if self.count == 1:
            return values
        total = values.clone()
        distributed.all_reduce(total)
        return total / self.count

    def wait(self) -> None:
        """Return once every process has got here."""
        self.mean(torch.zeros(1, device=self.device)).item()


def process_count() -> int:
    """How many processes `torchrun` started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


@contextmanager
def joined(device: str) -> Iterator[Processes]:
    """Join the other processes, if there are any. Each takes a GPU of its own."""
    if process_count() == 1:
        yield Processes(device)
        return
    if device == "cuda":
        local = int(os.environ.get("LOCAL_RANK", 0))
        if local >= torch.cuda.device_count():
            raise UsageError("There are more processes than GPUs.\nGive torchrun --nproc-per-node gpu.")
        device = f"cuda:{local}"
        torch.cuda.set_device(device)
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Note SIGTERM and Ctrl-C instead of dying, so that the current step can be finished and saved."""
    requested = threading.Event()
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
