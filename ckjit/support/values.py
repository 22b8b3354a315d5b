"""Frozen dataclasses that are quick to define."""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def value_class(cls: _Class) -> _Class:
    """As dataclass(frozen=True), without the millisecond that it takes to compile the methods."""
    # Without a docstring, dataclass writes one, for which Python compiles its tokenizer.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclass(cls, init=False, repr=False, eq=False)
    names = [each.name for each in fields(cls)]
    defaults = {each.name: each.default for each in fields(cls) if each.default is not MISSING}
    values, all_names = attrgetter(*names), set(names)
    derive = getattr(cls, "__post_init__", None)

    def set_up(self: Any, *in_order: Any, **named: Any) -> None:
        own = self.__dict__
        if named or len(in_order) != len(names):
            own.update(defaults, **named)
        own.update(zip(names, in_order, strict=False))
        if (
            len(own) != len(names)
            or (named and not all_names.issuperset(named))
            or len(in_order) + len(named) > len(names)
        ):
            raise TypeError(f"{cls.__name__} takes {', '.join(names)}")
        if derive:
            derive(self)

    def show(self: Any) -> str:
        return f"{cls.__name__}({', '.join(f'{it}={getattr(self, it)!r}' for it in names)})"

    methods = {
        "__init__": set_up,
        "__eq__": lambda self, other: type(other) is type(self) and values(self) == values(other),
        "__hash__": lambda self: hash(values(self)),
        "__setattr__": _refuse,
        "__delattr__": _refuse,
        "__repr__": vars(cls).get("__repr__", show),
    }
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


def _refuse(self: object, name: str, *value: object) -> None:
    raise FrozenInstanceError(f"cannot change {name}; make another with dataclasses.replace")
