"""How a setting is declared, checked and stored.

A field's name is also its flag (with dashes) and its key in config files and saved models, so names are
unique over all groups. A field's type is bool, int, float, str, Path, a Literal of strings or a tuple of
one of these, with or without `| None`.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, InitVar, dataclass, field, fields
from itertools import takewhile
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Self, Union, get_args, get_origin

from ocl_cli.errors import UsageError


def setting(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    metavar: str | None = None,
) -> Any:
    """Declare a field with its help text and the bounds of its value, or of each of its items."""
    metadata = {"help": help, "least": least, "above": above, "most": most, "metavar": metavar}
    return field(default=default, metadata=metadata)


def flag(name: str) -> str:
    """The command-line spelling of a setting."""
    return "--" + name.replace("_", "-")


def without_none(kind: Any) -> Any:
    """`X` for the annotation `X | None`; any other annotation as it is."""
    if get_origin(kind) in (Union, UnionType):
        return next(option for option in get_args(kind) if option is not NoneType)
    return kind


def is_list(kind: Any) -> bool:
    """Whether a setting of this type takes several values."""
    return get_origin(without_none(kind)) is tuple


def item_kind(kind: Any) -> Any:
    """The type of a setting's value, or of each of its items."""
    return get_args(without_none(kind))[0] if is_list(kind) else without_none(kind)


def choices(kind: Any) -> tuple[str, ...]:
    """The values that a setting allows, if it lists them."""
    return get_args(item_kind(kind))


def as_path(text: str) -> Path:
    """A path, but never the working directory for an empty text."""
    if not text:
        raise UsageError("A path is empty. Is a shell variable unset, or a key of the config file blank?")
    return Path(text)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Values are converted to their declared types and checked on creation."""

    __slots__ = ("__dict__", "_named")  # In a slot, `_named` stays out of `vars`.

    if not TYPE_CHECKING:
        # `dataclasses.replace` passes the caller's changes, then this, then the fields that it only copies.
        # As an InitVar it is no field, and the groups' `__post_init__` are spared it.
        _named_before: InitVar[frozenset[str]] = property(lambda self: self._named)

        def __init_subclass__(cls):
            if check := vars(cls).get("__post_init__"):
                cls.__post_init__ = lambda self, *_: check(self)

    def __new__(cls, **values: Any) -> Self:
        self = super().__new__(cls)
        named = frozenset(takewhile(lambda name: name != "_named_before", values))
        object.__setattr__(self, "_named", named.union(values.get("_named_before", ())))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_named": object.__getattribute__(self, "_named")}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def __post_init__(self, *_: object) -> None:
        vars(self).update(self.converted(vars(self)))

    @classmethod
    def converted(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that belong to the group, each one checked and of its declared type."""
        return {one.name: _convert(one, values[one.name]) for one in fields(cls) if one.name in values}

    def given(self) -> dict[str, Any]:
        """The settings that were named, on creation or in `replace`, or that differ from their default."""
        named = object.__getattribute__(self, "_named")
        values = ((one, getattr(self, one.name)) for one in fields(self))
        return {one.name: value for one, value in values if one.name in named or value != one.default}

    @classmethod
    def types(cls) -> dict[str, Any]:
        """Each setting's declared type."""
        return {one.name: one.type for one in fields(cls)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build the group from those of `values` that belong to it."""
        return cls(**{name: values[name] for name in cls.types() if name in values})

    def to_dict(self) -> dict[str, Any]:
        """The values as JSON would hold them."""
        return {declared.name: _plain(getattr(self, declared.name)) for declared in fields(self)}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _convert(declared: Field, value: Any) -> Any:
    if value is None and NoneType in get_args(declared.type):
        return None
    if is_list(declared.type):
        return tuple(
            _item(declared, item) for item in (value if isinstance(value, list | tuple) else [value])
        )
    return _item(declared, value)


def _item(declared: Field, value: Any) -> Any:
    def require(holds: bool, wanted: str) -> None:
        if not holds:
            raise UsageError(f"{flag(declared.name)} must be {wanted}, not {value!r}.")

    kind, is_bool = item_kind(declared.type), isinstance(value, bool)
    if allowed := choices(kind):
        value = ("yes" if value else "no") if is_bool else value
        require(value in allowed, f"one of {', '.join(allowed)}")
    elif kind is bool:
        require(is_bool, "true or false")
    elif kind in (int, float):
        accepted, wanted = (Integral, "a whole number") if kind is int else (Real, "a finite number")
        require(not is_bool and isinstance(value, accepted) and math.isfinite(value), wanted)
        value, (least, above, most) = kind(value), map(declared.metadata.get, ("least", "above", "most"))
        require(least is None or value >= least, f"at least {least}")
        require(above is None or value > above, f"above {above}")
        require(most is None or value <= most, f"at most {most}")
    else:
        require(not is_bool and isinstance(value, str | Path | int), "text")
        value = as_path(str(value)) if kind is Path else str(value)
    return value
