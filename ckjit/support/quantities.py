"""Sizes and ages, as people write them."""

import re
from collections.abc import Mapping
from datetime import timedelta

from ckjit.errors import ArgumentError

_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*([a-z]*)")
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    spelling: seconds
    for name, seconds in dict(second=1, minute=60, hour=3600, day=86_400, week=604_800).items()  # noqa: C408
    for spelling in (name[0], name[:3], name, f"{name}s")
}


def to_bytes(size: object, argument: str) -> int:
    return int(_quantity(size, argument, _BYTES, "a size such as 2GiB or 500MB"))


def to_seconds(age: object, argument: str) -> float:
    """A number is seconds. Text needs its unit, since a bare 30 may well mean days."""
    age = age.total_seconds() if isinstance(age, timedelta) else age
    return _quantity(age, argument, _SECONDS, "an age with its unit, such as 30d, 12h or 90s")


def format_bytes(count: int) -> str:
    power = min(max(0, count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} bytes"


def format_seconds(seconds: float) -> str:
    """In the largest unit that gives a whole number."""
    units = (it for it in ("day", "hour", "minute") if seconds and not seconds % _SECONDS[it])
    count = seconds / _SECONDS[unit := next(units, "second")]
    return f"{count:.12g} {unit}{'s' * (count != 1)}"


def _quantity(given: object, argument: str, units: Mapping[str, int], wanted: str) -> float:
    if isinstance(given, int | float) and not isinstance(given, bool) and 0 <= given < 2**63:
        return given
    parts = _QUANTITY.fullmatch(given.strip().lower()) if isinstance(given, str) else None
    if not parts or parts[2] not in units:
        raise ArgumentError(f"{argument} is {given!r}; give {wanted}")
    return float(parts[1]) * units[parts[2]]
