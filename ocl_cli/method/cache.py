"""Results that the folds of an evaluation share, kept for as long as what they were computed from."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

Owner = TypeVar("Owner")
Result = TypeVar("Result")
Others = ParamSpec("Others")


def kept(
    function: Callable[Concatenate[Owner, Others], Result], most: Callable[[Owner], int] = lambda owner: 1
) -> Callable[Concatenate[Owner, Others], Result]:
    """Keep the `most` latest results for each first argument, until that is deleted.

    Further arguments are compared by value, but tensors by identity. A result must not be written to. Nor
    may it refer to the first argument, which would then live for ever.
    """
    results: WeakKeyDictionary[Owner, dict[Hashable, Result]] = WeakKeyDictionary()

    @wraps(function)
    def keeping(owner: Owner, /, *others: Others.args, **named: Others.kwargs) -> Result:
        own, key = results.setdefault(owner, {}), (*named, *map(_key, (*others, *named.values())))
        result = own[key] = own.pop(key) if key in own else function(owner, *others, **named)
        if len(own) > most(owner):
            del own[next(iter(own))]
        return result

    return keeping


def _key(value: Any) -> Hashable:
    return hash(value.tobytes()) if isinstance(value, np.ndarray) else value
