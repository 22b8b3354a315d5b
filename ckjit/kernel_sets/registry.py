"""The kernels that a Dispatcher may choose from."""

from collections.abc import Callable, Iterator
from typing import Any

from ckjit.core.instance import Instance
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.kernel_sets import registry_format
from ckjit.kernel_sets.kernel_set import DECLARED, KernelSet
from ckjit.kernel_sets.registry_format import Registered, checked_priority
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target


class Registry:
    """A named collection of kernels with priorities, independent of every other.

    It is sized, iterates Instances, and prints as a table. A kernel that is registered twice for
    one architecture keeps the higher priority.
    """

    def __init__(self, name: str = "default") -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a registry's name is text, not {name!r}")
        self.name = name
        self.entries: tuple[Registered, ...] = ()
        """Each instance with its architecture and priority. A change makes a new tuple."""

    def register(self, kernels: KernelSet | str, priority: int | str = 0) -> "Registry":
        """Adds what a set, or the set declared under a name, holds now. Returns this registry.

        Higher priorities are chosen first. low, normal and high stand for -1, 0 and 1.
        """
        if isinstance(kernels, str):
            if not DECLARED:
                raise ArgumentError(f"there is no kernel set {kernels!r}; none has been declared")
            if kernels not in DECLARED:
                raise unknown_choice("the kernel set", kernels, DECLARED)
            kernels = DECLARED[kernels]
        if not isinstance(kernels, KernelSet):
            raise ArgumentTypeError(f"register takes a KernelSet or its name, not {kernels!r}")
        level = checked_priority(priority)
        return self._add([Registered(*each, level) for each in kernels.declared])

    def register_all(self, priority: int | str = 0) -> "Registry":
        """Registers every set that this process has declared."""
        for kernels in list(DECLARED.values()):
            self.register(kernels, priority)
        return self

    def merge(self, other: "Registry") -> "Registry":
        """Adds another's kernels, with their priorities. Returns this registry."""
        if not isinstance(other, Registry):
            raise ArgumentTypeError(f"merge takes a Registry, not {other!r}")
        return self._add(list(other.entries))

    def filter(
        self,
        keep: Callable[[Instance[Any]], object] | None = None,
        *,
        op: object = None,
        arch: str | None = None,
    ) -> "Registry":
        """A new registry of the kernels that `keep` accepts, of one operation, or for one arch."""
        op_name = None if op is None else find_operation(op).name
        arch_name = None if arch is None else find_target(arch).name
        matching = [each for each in self.entries if op_name in (None, each.instance.op)]
        matching = [each for each in matching if arch_name in (None, each.arch)]
        return Registry(self.name)._add([it for it in matching if not keep or keep(it.instance)])

    def to_json(self) -> str:
        """A versioned document that `from_json` reads, in this release and every later one."""
        return registry_format.write(self.name, self.entries)

    @classmethod
    def from_json(cls, document: str | bytes) -> "Registry":
        """The registry that `to_json` described."""
        name, entries = registry_format.read(document)
        return cls(name)._add(entries)

    def _add(self, entries: list[Registered]) -> "Registry":
        merged: dict[tuple[str, str], Registered] = {}
        for each in (*self.entries, *entries):
            key = (each.instance.id, each.arch)
            merged[key] = max(merged.get(key, each), each, key=lambda entry: entry.priority)
        self.entries = tuple(merged.values())
        return self

    def __iter__(self) -> Iterator[Instance[Any]]:
        return (each.instance for each in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"<ckjit.Registry {self.name!r} of {len(self)} kernels>"

    def __str__(self) -> str:
        rows = [f"{each.arch:8} {each.priority:8}  {each.instance.id}" for each in self.entries]
        return "\n".join([f"{self.name!r}: {len(self)} kernels", "arch     priority  id", *rows])
