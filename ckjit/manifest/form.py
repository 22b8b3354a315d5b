"""What a manifest needs to know of an operation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ckjit.arrays.layout import Layout
from ckjit.dispatch.operation import Layouts
from ckjit.manifest.lines import Spelt


class Form(ABC):
    """Stored records depend on what each of these gives, so no release may change it."""

    main: tuple[str, ...]
    """The arrays that every call has, which the keys of `shorthand_keys` describe."""
    optional: tuple[str, ...]
    """The other arrays, but for out."""
    shorthand_keys: ClassVar[tuple[str, ...]]

    @abstractmethod
    def main_layouts(self, entry: Spelt) -> Layouts:
        """From the shorthand, in which sizes are checked integers and types are DTypes."""

    @abstractmethod
    def shorthand(self, layouts: Layouts) -> Spelt | None:
        """A guess, which is used if it gives these main arrays back."""

    @abstractmethod
    def natural(self, name: str, layouts: Layouts, entry: Spelt) -> Layout:
        """What `name = true` stands for beside these main arrays. "inputs" is any of those."""

    def natural_out(self, result: Layout, entry: Spelt) -> Layout:
        """What `out = true` stands for, given what the call would allocate."""
        return result

    def implied(self, entry: Spelt) -> Spelt:
        """The keys that go without saying beside these."""
        return {"out": True} if entry.get("beta") else {}

    @abstractmethod
    def keywords(self, options: Any) -> Spelt:
        """The function's arguments that give these options. Scalars choose no kernel."""

    def landmarks(
        self, sizes: Mapping[str, range], layouts: Layouts
    ) -> Mapping[str, Sequence[int]] | None:
        """A few of each size, at which every instance is listed that is chosen for any.

        `layouts` are those of one call in the ranges.
        """
        return None

    @abstractmethod
    def samples(self, signature: Mapping[str, Any]) -> Spelt:
        """An entry with the calls for which a registry's kernel of this Signature is warmed."""
