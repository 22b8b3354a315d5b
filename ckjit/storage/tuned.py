"""One tuning result, and its file format. docs/formats.md describes the format."""

from dataclasses import asdict, fields
from typing import Any

from ckjit.storage.entry import Damaged, require_format
from ckjit.support.deferred import json
from ckjit.support.values import value_class

FORMAT = "ckjit-tuning"
VERSION = 1
MAX_BYTES = 2**22


@value_class
class TuningResult:
    """The instance that was fastest for one call on one kind of card."""

    arch: str
    card: str
    op: str
    elements: int
    """Of the call's largest array. A look-up reads only the results that share it. For a template,
    it is a hash of what was tuned."""
    call: dict[str, Any]
    """As an entry of a manifest."""
    instance: str
    seconds: float
    tuned_at: float
    """In seconds since 1970. Of several results for one problem, the latest counts."""
    default_seconds: float = 0.0
    """Of the instance that runs without it. It is 0 in results that predate this field."""


def encode(result: TuningResult) -> bytes:
    return json.dumps({"format": FORMAT, "version": VERSION, **asdict(result)}).encode() + b"\n"


def decode(data: bytes) -> TuningResult:
    """Fields that a later release added are passed over."""
    try:
        found = json.loads(data)
        require_format(found, FORMAT, VERSION)
        found.setdefault("default_seconds", 0.0)
        for each in fields(TuningResult):
            if type(found[each.name]) is not getattr(each.type, "__origin__", each.type):
                raise Damaged(f"its {each.name} is of the wrong type")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Damaged("it is cut short or is not a tuning result") from error
    return TuningResult(**{each.name: found[each.name] for each in fields(TuningResult)})
