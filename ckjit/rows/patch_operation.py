"""Operations with no reduction, on kernel_src/rows/patches.h."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ckjit.arrays.layout import Layouts
from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Choices, Operation
from ckjit.core.plan import Launch, Plan
from ckjit.rows.patches import Operand, Patches
from ckjit.targets import Target


class PatchProblem(NamedTuple):
    layouts: Layouts
    options: Any
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""


class PatchOperation(Operation[PatchProblem]):
    algorithm_fields: ClassVar[Choices] = {"algorithm": ("flat", "tiled")}

    @abstractmethod
    def operands(self, problem: PatchProblem) -> tuple[tuple[int, ...], list[Operand]]:
        """Returns the shape that the main kernel walks, and its arrays, the result first."""

    @abstractmethod
    def start_of_id(self, problem: PatchProblem) -> str: ...

    @abstractmethod
    def launches(self, problem: PatchProblem, patches: Patches) -> list[Launch]: ...

    def describe(self, layouts: Layouts, options: Any) -> PatchProblem:
        return PatchProblem(layouts, options._replace(dtype=None))

    def instances(self, problem: PatchProblem, target: Target) -> list["PatchInstance"]:
        start, ranked = self.start_of_id(problem), Patches.ranked(*self.operands(problem))
        return [PatchInstance(self, f"{start}_{each.name}", each.algorithm) for each in ranked]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = self.describe(layouts, options)._replace(is_general=True)
        yield Plan(tuple(self.launches(problem, Patches.general(*self.operands(problem)))))


@dataclass(frozen=True, repr=False)
class PatchInstance(ListedInstance[PatchProblem]):
    operation: PatchOperation
    kind: str

    @property
    def algorithm(self) -> str:
        return self.kind

    def plan(self, problem: PatchProblem, target: Target, compute_units: int) -> Plan:
        ranked = Patches.ranked(*self.operation.operands(problem))
        patches = next(each for each in ranked if each.algorithm == self.kind)
        return Plan(tuple(self.operation.launches(problem, patches)))
