"""How a setting is declared, checked and stored.

A field's name is also its flag (with dashes) and its key in config files and saved models, so names are
unique over all groups. A field's type is bool, int, float, str, Path, a Literal of strings or a tuple of
one of these, with or without `| None`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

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


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Values are converted to their declared types and checked on creation."""

    __slots__ = ("__dict__", "_named")  # In a slot, `_named` stays out of `vars`.

    def __new__(cls, **values: Any) -> Self:
        self = super().__new__(cls)
        # `dataclasses.replace` passes every field, which says nothing about what the caller chose.
        object.__setattr__(self, "_named", set(values) if len(values) < len(cls.types()) else set())
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __post_init__(self) -> None:
        vars(self).update(self.converted(vars(self)))

    @classmethod
    def converted(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that belong to the group, each one checked and of its declared type."""
        return {
            one.name: _convert(one.name, values[one.name], cls.types()[one.name], one.metadata)
            for one in fields(cls)
            if one.name in values
        }

    def given(self) -> dict[str, Any]:
        """The settings that were named on creation or differ from their default."""
        named = object.__getattribute__(self, "_named")
        chosen = [
            one.name for one in fields(self) if one.name in named or vars(self)[one.name] != one.default
        ]
        return {name: vars(self)[name] for name in chosen}

    @classmethod
    @cache
    def types(cls) -> dict[str, Any]:
        """Each setting's declared type."""
        return get_type_hints(cls)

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


def _convert(name: str, value: Any, kind: Any, bounds: Mapping[str, Any]) -> Any:
    if value is None and NoneType in get_args(kind):
        return None
    kind = without_none(kind)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(name, item, get_args(kind)[0], bounds) for item in items)
    if get_origin(kind) is Literal:
        value = {True: "yes", False: "no"}[value] if isinstance(value, bool) else value
        if value not in get_args(kind):
            raise UsageError(f"{flag(name)} must be one of {', '.join(get_args(kind))}, not {value!r}.")
        return value
    if kind is bool:
        if not isinstance(value, bool):
            raise UsageError(f"{flag(name)} must be true or false, not {value!r}.")
        return value
    if kind in (int, float):
        return _number(name, value, kind, bounds)
    if isinstance(value, bool) or not isinstance(value, str | Path | int):
        raise UsageError(f"{flag(name)} must be text, not {value!r}.")
    return kind(str(value))


def _number(name: str, value: Any, kind: type, bounds: Mapping[str, Any]) -> Any:
    accepted, wanted = (Integral, "a whole number") if kind is int else (Real, "a finite number")
    if isinstance(value, bool) or not isinstance(value, accepted) or not math.isfinite(value):
        raise UsageError(f"{flag(name)} must be {wanted}, not {value!r}.")
    number = kind(value)
    if bounds["least"] is not None and number < bounds["least"]:
        raise UsageError(f"{flag(name)} must be at least {bounds['least']}, not {number}.")
    if bounds["above"] is not None and number <= bounds["above"]:
        raise UsageError(f"{flag(name)} must be above {bounds['above']}, not {number}.")
    if bounds["most"] is not None and number > bounds["most"]:
        raise UsageError(f"{flag(name)} must be at most {bounds['most']}, not {number}.")
    return number
