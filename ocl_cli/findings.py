"""Problems gathered so as to be raised together, and remarks that are logged once."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ocl_cli.errors import DataError, MissingInputError, OclError, UsageError

logger = logging.getLogger("ocl_cli.bids.findings")  # The command line folds like messages of this package.

_MOST_LISTED = 100
T = TypeVar("T")
R = TypeVar("R")


class Problems:
    """Errors from independent checks."""

    def __init__(self) -> None:
        self._errors: dict[str, OclError] = {}

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Keep the error that ends the block, and carry on."""
        try:
            yield
        except OclError as error:
            for part in getattr(error, "parts", [error]):
                self._errors.setdefault(str(part), part)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
        """The results for those items that give no error."""
        results = {}
        for item in items:
            with self.gather():
                results[item] = function(item)
        return results

    def raise_any(self) -> None:
        """Raise them as one, of the kind that has to be mended first."""
        errors = list(self._errors.values())
        if not errors:
            return
        if len(errors) == 1:
            raise errors[0]
        kinds = [type(error) for error in errors]
        kind = next((kind for kind in (UsageError, MissingInputError, DataError) if kind in kinds), kinds[0])
        lines = [f"- {error}" for error in errors[:_MOST_LISTED]]
        if len(errors) > _MOST_LISTED:
            lines.append(f"- and {len(errors) - _MOST_LISTED} more")
        joined = kind("\n".join([f"{len(errors)} problems were found:", *lines]))
        vars(joined)["parts"] = errors
        raise joined


class Remarks:
    """A study reads its files several times, but says each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def note(self, message: str, level: int = logging.INFO, topic: str | None = None) -> None:
        """Log a message. Later ones on the same topic go to the debug log."""
        if message not in self._said:
            logger.log(logging.DEBUG if topic in self._said else level, "%s", message)
            self._said |= {message, topic or message}

    def warn(self, message: str, topic: str | None = None) -> None:
        """Log a warning."""
        self.note(message, logging.WARNING, topic)


def listed(items: Iterable[object], most: int = 20) -> str:
    """Items for a message: with commas, each once, and not too many."""
    texts = list(dict.fromkeys(map(str, items)))
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(text[:200] for text in texts[:most]) + more or "none"
