"""The algorithms of a reduction, ranked, and the kernel calls that each makes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ckjit.core.instance import ProblemT, Rejection
from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Choices
from ckjit.core.plan import PARTIALS, Launch
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.rows.mappings import Loops, Mapping, cpu_blocks
from ckjit.rows.ranking import general_mappings, mapping_of_partials, ranked_mappings
from ckjit.rows.regrouping import Regrouping, better_regrouping
from ckjit.rows.walk import Walk, needs_cascade
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import MAX_GRID_YZ, Target, max_grid_x

THREADWISE, BLOCKWISE, TWO_CALL, ATOMIC = "threadwise", "blockwise", "twocall", "atomic"
ALGORITHMS = BLOCKWISE, TWO_CALL, THREADWISE, ATOMIC

# What a compute unit must have in flight to saturate memory.
_SATURATING_LOADS = 4096
_MANY_BLOCKS_PER_UNIT = 64
_BATCHES_LOST_TO_A_LAUNCH = 3
# Below this size a second launch costs more than reading badly does.
_MIN_BYTES_TO_REGROUP = 2**20
_WIDE_ROW_BYTES, _ROWS_TO_REPAY_FOLDING = 512, 64


class Stage(NamedTuple):
    """One kernel call, as kernel_src/rows/stages.h knows it."""

    kind: str
    name: str
    mapping: Mapping
    walk: Walk
    splits: int
    state_bytes: int

    def kernel(
        self, target: Target, path: str, id: str, *, rounds: bool = True, **parameters: object
    ) -> Kernel:
        """`id` has {} in this stage's place. `rounds` is whether merging two states can round."""
        mapping = self.mapping
        additions = ceil_div(mapping.additions(self.walk, target), self.splits)
        repeats = mapping.geometry(self.walk, target).blocks > max_grid_x(mapping.threads)
        cascades = rounds and (self.walk.cascades or needs_cascade(additions))
        walk = replace(self.walk, repeats=self.walk.repeats or repeats, cascades=cascades)
        return built_in_kernel(
            path,
            id.format(f"{self.name}_{mapping.name}_{walk.name}"),
            STAGE=self.kind,
            MAPPING=mapping.cpp(walk),
            THREADS=mapping.threads,
            STATE_BYTES=self.state_bytes,
            **parameters,
        )

    def launch(self, target: Target, kernel: Kernel, arguments: tuple[Any, ...]) -> Launch:
        """For a kernel whose arguments follow the mapping and the partial results."""
        threads, geometry = self.mapping.threads, self.mapping.geometry(self.walk, target)
        grid = (min(geometry.blocks, max_grid_x(threads)), self.splits, 1)
        packed = (self.walk.pack(*geometry.members), PARTIALS, *arguments)
        return Launch(kernel, grid, threads, packed, start=Start.EARLY)

    @property
    def partial_bytes(self) -> int:
        return self.splits * self.walk.outputs * self.state_bytes if self.kind == "kFirst" else 0


@dataclass(frozen=True)
class Strategy:
    algorithm: str
    mapping: Mapping
    regroups: bool = False

    def name(self, walk: Walk, state_bytes: int) -> str:
        walked = self._regrouping(walk, state_bytes).first if self.algorithm == TWO_CALL else walk
        return f"{self._stage_name}_{self.mapping.name}_{walked.name}{'_regrouped' * self.regroups}"

    def stages(self, walk: Walk, state_bytes: int, target: Target) -> list[Stage]:
        if self.algorithm in (THREADWISE, BLOCKWISE):
            return [Stage("kWhole", self._stage_name, self.mapping, walk, 1, state_bytes)]
        if self.algorithm == ATOMIC:
            splits = max(2, _useful_splits(self.mapping, walk, target))
            return [Stage("kWhole", self._stage_name, self.mapping, walk, splits, state_bytes)]
        regrouping = self._regrouping(walk, state_bytes)
        first = regrouping.first
        splits = max(1 if self.regroups else 2, _useful_splits(self.mapping, first, target))
        second = regrouping.second(splits, state_bytes)
        final_mapping = mapping_of_partials(second, target)
        if isinstance(self.mapping, Loops):
            final_mapping = Loops.of(second, state_bytes)
        name = "partials" + "-threadwise" * final_mapping.threadwise
        return [
            Stage("kFirst", self._stage_name, self.mapping, first, splits, state_bytes),
            Stage("kSecond", name, final_mapping, second, 1, state_bytes),
        ]

    @property
    def _stage_name(self) -> str:
        splits_threadwise = self.algorithm != THREADWISE and self.mapping.threadwise
        return self.algorithm + "-threadwise" * splits_threadwise

    def _regrouping(self, walk: Walk, state_bytes: int) -> Regrouping:
        better = better_regrouping(walk, state_bytes) if self.regroups else None
        return better or Regrouping.none(walk)


@dataclass(frozen=True, repr=False)
class StrategyInstance(ListedInstance[ProblemT]):
    strategy: Strategy

    @property
    def algorithm(self) -> str:
        return self.strategy.algorithm

    @property
    def mapping(self) -> str:
        return type(self.strategy.mapping).__name__.lower()

    @property
    def is_repeatable(self) -> bool:
        return self.algorithm != ATOMIC


def fields_with(*algorithms: str) -> Choices:
    """Returns those of an Algorithm, for an operation whose instances have strategies."""
    return {"algorithm": algorithms, "mapping": ("rows", "columns", "staged", "loops")}


def unsplittable(algorithm: str | None, mapping: str | None) -> Rejection | None:
    if algorithm in (TWO_CALL, ATOMIC) and mapping == "staged":
        reason = "the staged mapping cannot be split between blocks"
        return Rejection("mapping", "algorithm", reason)
    return None


def ranked_strategies(
    walk: Walk, state_bytes: int, target: Target, atomic: bool = False
) -> list[Strategy]:
    """The default comes first. It is never the atomic one, whose order of additions varies."""
    mappings = ranked_mappings(walk, state_bytes, target)
    found = [each for mapping in mappings for each in _algorithms(mapping, walk, target, atomic)]
    if regrouping := better_regrouping(walk, state_bytes):
        mapping = ranked_mappings(regrouping.first, state_bytes, target)[0]
        regrouped = Strategy(TWO_CALL, mapping.at_its_best(regrouping.first, target), True)
        pays = mappings[0].can_split and walk.input_bytes >= _MIN_BYTES_TO_REGROUP
        pays = pays and not _is_best_gathered(walk, regrouping.first)
        found.insert(0 if pays else len(found), regrouped)
    if target.has_vector_loops:
        loops = Loops.of(walk, state_bytes)
        found.insert(
            0, Strategy(TWO_CALL if _useful_splits(loops, walk, target) > 1 else THREADWISE, loops)
        )
    return found


def _is_best_gathered(walk: Walk, folded: Walk) -> bool:
    """Gathers fill the lines of wide rows. Folding beats them with vectors and few partials."""
    is_wide = walk.runs_along_columns and walk.inner_bytes >= _WIDE_ROW_BYTES
    return is_wide and (folded.aligned_width == 1 or folded.length < _ROWS_TO_REPAY_FOLDING)


def general_strategies(walk: Walk) -> list[Strategy]:
    return [Strategy(BLOCKWISE, each) for each in general_mappings(walk)]


def _algorithms(mapping: Mapping, walk: Walk, target: Target, atomic: bool) -> Iterator[Strategy]:
    """The best first."""
    best = mapping.at_its_best(walk, target)
    in_one_block = [
        Strategy(THREADWISE if threadwise else BLOCKWISE, mapping.in_one_block(walk, threadwise))
        for threadwise in (best.threadwise, not best.threadwise)
    ]
    two_call = [Strategy(TWO_CALL, best)] if mapping.can_split else []
    is_long = best.geometry(walk, target).batches > _BATCHES_LOST_TO_A_LAUNCH
    splitting_pays = is_long and _useful_splits(best, walk, target) > 1
    yield from two_call + in_one_block if splitting_pays else in_one_block + two_call
    if atomic and mapping.can_split:
        yield Strategy(ATOMIC, best)


def _useful_splits(mapping: Mapping, walk: Walk, target: Target) -> int:
    """Fills the chip once, or many times: a few further blocks would run alone, after the rest."""
    blocks, batches, _ = mapping.geometry(walk, target)
    if isinstance(mapping, Loops):
        return max(1, cpu_blocks(walk.outputs * walk.length) // (2 * blocks))
    units, loads = target.compute_units, mapping.threads * mapping.loads * len(walk.itemsizes)
    per_unit = ceil_div(_SATURATING_LOADS, loads)
    if walk.input_bytes >= _MANY_BLOCKS_PER_UNIT * units * mapping.least_block_bytes:
        per_unit = _MANY_BLOCKS_PER_UNIT if blocks < _MANY_BLOCKS_PER_UNIT // 4 * units else 0
    filling = min(per_unit * units // max(1, blocks), batches // mapping.least_batches)
    reaching_every_unit = min(ceil_div(units, max(1, blocks)), batches)
    return min(max(1, filling, reaching_every_unit), MAX_GRID_YZ)
