"""What `accelerate` did to a model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ckjit.errors import ArgumentError

_ABSENT = object()


class Unsuited(Exception):
    """Why a module is left as it is."""


class Report:
    """`swapped` maps each changed module's name to what it now runs, and `left` maps the name of
    each other with parameters of its own, or with attention, to the reason."""

    def __init__(self) -> None:
        self.swapped: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self._reversals: list[Callable[[], object]] = []
        self._classes: dict[Any, type] = {}

    def undo(self) -> None:
        """Gives the model its own modules back. The weights stay as they now are."""
        for module, kind in self._classes.items():
            if type(module) is not kind:
                raise ArgumentError(
                    f"a {kind.__name__} has since become a {type(module).__name__}, "
                    "so nothing is undone; undo later changes first"
                )
        while self._reversals:
            self._reversals.pop()()
        self._classes.clear()
        self.swapped.clear()

    def __repr__(self) -> str:
        lines = []
        for verb, modules in (("swapped", self.swapped), ("left", self.left)):
            examples = {text: name for name, text in reversed(modules.items())}
            for text, count in Counter(modules.values()).most_common():
                which = (examples[text] or "the model") + f" and {count - 1} more" * (count > 1)
                lines.append(f"{verb} {which}: {text}")
        return "\n".join(lines) or "nothing to swap"


def change(report: Report, owner: Any, name: str, value: Any) -> None:
    """Sets an attribute until the report is undone."""
    before = getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    if name == "__class__":
        report._classes[owner] = value
    report._reversals.append(
        lambda: vars(owner).pop(name, None) if before is _ABSENT else setattr(owner, name, before)
    )
