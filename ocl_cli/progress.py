"""How long computations report their progress without knowing who listens."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")

Progress = Callable[[str, int, int], None]
"""Called with a step's description, the units done and the units in all."""


def silent(description: str, done: int, total: int) -> None:
    """Report progress to nobody."""


def tracked(items: Collection[Item], description: str, progress: Progress) -> Iterator[Item]:
    """Yield the items, and report how many are done."""
    for done, item in enumerate(items):
        progress(description, done, len(items))
        yield item
    if items:
        progress(description, len(items), len(items))
