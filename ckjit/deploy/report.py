"""What a run of warm found and did."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Warmed(NamedTuple):
    """One kernel that a manifest needs."""

    id: str
    op: str
    arch: str
    hash: str
    status: str
    """cached, compiled, failed or, in a dry run, missing."""
    entry: str
    """The first of the manifest's that needs it."""
    error: str | None = None


@dataclass
class WarmReport:
    """Every kernel that the manifest needs. It is sized, and prints as a count of each status."""

    kernels: list[Warmed] = field(default_factory=list)

    @property
    def compiled(self) -> int:
        """How many this run compiled."""
        return self._count("compiled")

    @property
    def cached(self) -> int:
        """How many were there already."""
        return self._count("cached")

    @property
    def missing(self) -> int:
        """How many a dry run would have compiled."""
        return self._count("missing")

    @property
    def failed(self) -> int:
        """How many did not compile."""
        return self._count("failed")

    def _count(self, status: str) -> int:
        return sum(each.status == status for each in self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)

    def __str__(self) -> str:
        archs = ", ".join(dict.fromkeys(each.arch for each in self.kernels)) or "any architecture"
        done = f"{self.missing} to compile" if self.missing else f"{self.compiled} compiled"
        failed = f", {self.failed} failed" * bool(self.failed)
        return f"{len(self)} kernels for {archs}: {done}, {self.cached} already cached{failed}"
