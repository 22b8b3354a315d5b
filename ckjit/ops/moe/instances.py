"""The launches of a mixture of experts: the sort, both products, and the weighted sum."""

from dataclasses import dataclass

from ckjit.core import checks
from ckjit.core.listed import ListedInstance
from ckjit.core.matrix import Matrix, divisors, matrices_of
from ckjit.core.matrix_walk import MatrixWalk, has_runs
from ckjit.core.operation import Operation
from ckjit.core.plan import Launch, Plan, Slot
from ckjit.jit.template import built_in_kernel
from ckjit.ops.moe.problem import DOWN_SLOTS, UP_SLOTS, MoeProblem
from ckjit.products.groups import A_ROWS, ENDS, spans_plan
from ckjit.products.kernels import ProductKernel
from ckjit.products.selection import general_kernel, ranked_kernels
from ckjit.runtime.device import Start
from ckjit.targets import Target

_PLACES, _HIDDEN, _RESULTS = map(Slot, ("places", "hidden", "results"))
_SORTING_THREADS, _INDEX_BYTES = 256, 4
_WIDTH = 8


@dataclass(frozen=True, repr=False)
class MoeInstance(ListedInstance[MoeProblem]):
    up: ProductKernel
    down: ProductKernel
    width: int
    """The elements that a thread of the sum takes."""

    @classmethod
    def of(
        cls,
        operation: Operation[MoeProblem],
        problem: MoeProblem,
        up: ProductKernel,
        down: ProductKernel,
        width: int,
    ) -> "MoeInstance":
        name = f"moe_{up.name(problem.up)}_then_{down.name(problem.down)}_vector{width}"
        return cls(operation, name, up, down, width)

    @classmethod
    def listed(
        cls, operation: Operation[MoeProblem], problem: MoeProblem, target: Target
    ) -> list["MoeInstance"]:
        """Each kernel of either product, beside the other's best for as many rows."""
        ups, downs = (ranked_kernels(each, target) for each in (problem.up, problem.down))
        pairs = [(ups[0], downs[0]), *((it, _partner(it, downs)) for it in ups)]
        pairs += [(_partner(it, ups), it) for it in downs]
        width = _WIDTH if has_runs(_matrix(problem, "out"), _WIDTH) else 1
        return [cls.of(operation, problem, *pair, width) for pair in dict.fromkeys(pairs)]

    @property
    def algorithm(self) -> str:
        return self.up.algorithm

    def plan(self, problem: MoeProblem, target: Target, compute_units: int) -> Plan:
        _, up, down = problem
        if not (up.batches and _matrix(problem, "experts").length):
            return self._sum(problem)
        plan = _sort(problem).then(spans_plan(self.op, up, self.up.tile, target))
        if up.n:
            plan = plan.then(self.up.plan(self.op, up, target, compute_units).renamed(UP_SLOTS))
        if self.down.tile[0] != self.up.tile[0]:
            plan = plan.then(spans_plan(self.op, down, self.down.tile, target))
        plan = plan.then(self.down.plan(self.op, down, target, compute_units).renamed(DOWN_SLOTS))
        row_bytes = up.m * up.c.dtype.itemsize
        between = Plan((), {_HIDDEN: row_bytes * up.n, _RESULTS: row_bytes * down.n})
        return plan.then(between).then(self._sum(problem))

    def _sum(self, problem: MoeProblem) -> Plan:
        weights, experts, out = (_matrix(problem, it) for it in ("weights", "experts", "out"))
        down = problem.down
        results = Matrix.dense(_RESULTS, down.c.dtype, down.m, down.n, (1,))
        walk = MatrixWalk((1,), out.rows, out.length // self.width)
        types = {"RESULT": results, "WEIGHT": weights, "ID": experts, "OUT": out}
        kernel = walk.kernel(
            self.op,
            "moe/sum.hip",
            f"sum_{'-'.join(each.dtype.name for each in types.values())}_vector{self.width}",
            **{f"{name}_TYPE": each.dtype for name, each in types.items()},
            REAL_TYPE=checks.real_type(results.dtype, out.dtype),
            WIDTH=self.width,
        )
        arrays = results.struct, weights.struct, experts.struct, _PLACES, out.struct
        return Plan((walk.launch(kernel, *arrays, experts.length, down.batches),))


def general_instance(
    operation: Operation[MoeProblem], problem: MoeProblem, target: Target
) -> MoeInstance:
    up, down = (general_kernel(each, target) for each in (problem.up, problem.down))
    return MoeInstance.of(operation, problem, up, down, 1)


def _partner(kernel: ProductKernel, others: list[ProductKernel]) -> ProductKernel:
    alike = (
        it for it in others if (it.algorithm, it.tile[0]) == (kernel.algorithm, kernel.tile[0])
    )
    return next(alike, others[0])


def _matrix(problem: MoeProblem, name: str) -> Matrix:
    return matrices_of({name: problem.layouts[name]}, is_general=False)[1][name]


def _sort(problem: MoeProblem) -> Plan:
    experts, choices, count = _matrix(problem, "experts"), problem.up.m, problem.up.batches
    id = f"moe_sort_{experts.dtype.name}"
    kernel = built_in_kernel("moe/sort.hip", id, ID_TYPE=experts.dtype, THREADS=_SORTING_THREADS)
    arguments = experts.struct, divisors([experts.length]), choices, ENDS, A_ROWS, _PLACES
    launch = Launch(kernel, (count, 1, 1), _SORTING_THREADS, arguments, start=Start.EARLY)
    sizes = {ENDS: count, A_ROWS: choices, _PLACES: choices}
    return Plan((launch,), {slot: size * _INDEX_BYTES for slot, size in sizes.items()})
