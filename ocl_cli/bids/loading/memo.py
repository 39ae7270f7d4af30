"""What was computed from input files, kept in memory for as long as those files stay as they were."""

import pickle
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from ocl_cli.imaging.files import Stamps, stamp, watching, will_read

T = TypeVar("T")


class Memo:
    """Keeps the first results that fit into `most_bytes`, and the latest one. Callers must not change them.

    Participants are gone through again and again in one order, so dropping the oldest would keep none in use.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._kept: dict[Hashable, tuple[Any, Stamps]] = {}
        self._latest: dict[Hashable, tuple[Any, Stamps]] = {}
        self._counted: set[int] = set()
        """The addresses of the arrays that are kept, since results may share them."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets an empty one."""
        return Memo, (self._most_bytes,)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which is called again only if a file that it read has changed."""
        result: T
        if found := self._kept.get(key) or self._latest.get(key):
            result, stamps = found
            for path in stamps:
                will_read(path)
            if all(stamp(path) == before for path, before in stamps.items()):
                return result
            # Files seldom change under a running job, so it costs little to start afresh.
            self._kept, self._latest, self._counted, self._bytes = {}, {}, set(), 0
        with watching() as stamps:
            result = compute()
        if None not in stamps.values():
            self._latest = {key: (result, stamps)}
            if self._make_space(result):
                self._kept |= self._latest
        return result

    def _make_space(self, result: Any) -> bool:
        """Count the result's bytes if they fit, and say whether they do. Pickling finds all its arrays."""
        buffers: list[pickle.PickleBuffer] = []
        size = len(pickle.dumps(result, protocol=5, buffer_callback=buffers.append))
        arrays = {np.asarray(one.raw()).ctypes.data: one.raw().nbytes for one in buffers}
        size += sum(count for address, count in arrays.items() if address not in self._counted)
        if fits := self._bytes + size <= self._most_bytes:
            self._bytes += size
            self._counted.update(arrays)
        return fits
