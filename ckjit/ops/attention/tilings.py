"""The shapes of attention's blocks, from what a chip's registers and shared memory hold."""

from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.support.arithmetic import power_of_two_from, round_up
from ckjit.targets import Target

DEPTH_UNIT, FEWEST_ROWS = 32, 16
_STAGING_BYTES, FACT_BYTES = 1024, 8
# In a thread's registers: for tiles on their way, for a block's own tokens, and for sums.
_LOADING, _LOADING_FEW_ROWS, _HOLDING, _SUMMING = 32, 64, 32, 128
# The rest hold addresses and fragments.
_WAVES_TO_A_UNIT, _BYTES_TO_A_UNIT = 8, 2**17
_IN_ALL = {"cuda": 160, "hip": 148, "cpu": 2**16}
_WITH_COPIES = {"cuda": 192, "hip": 160}


class Pass(NamedTuple):
    """What a kernel keeps in shared memory, as counts of tiles with each of the two depths."""

    name: str
    own: tuple[int, int]
    passing: tuple[int, int]
    sums: tuple[int, int]
    owns_keys: bool = False


FORWARD = Pass("forward", (1, 0), (1, 1), (0, 1))
DQ = Pass("dq", (1, 1), (2, 1), (1, 0))
DK_AND_DV = Pass("dkdv", (1, 1), (2, 2), (1, 1), owns_keys=True)
DK = Pass("dk", (1, 1), (2, 1), (1, 0), owns_keys=True)
DV = Pass("dv", (1, 1), (1, 1), (0, 1), owns_keys=True)


class Tiling(NamedTuple):
    """Each wave owns `wave_rows` tokens, and the others pass `columns` at a time."""

    waves: int
    wave_rows: int
    columns: int
    holds: bool
    """Whether its own tokens stay in registers."""
    copies: bool = False
    """Whether the others go straight to shared memory."""

    @property
    def rows(self) -> int:
        return self.waves * self.wave_rows

    @property
    def name(self) -> str:
        switches = "_held" * self.holds + "_async" * self.copies
        return f"{self.waves}x{self.wave_rows}x{self.columns}{switches}"

    def blocks_to_a_unit(self, fitting: "Fitting") -> int:
        """Returns how many keep a compute unit busy. More would only add to the merging."""
        if self.copies and self.waves == 1:
            return max(
                1, _BYTES_TO_A_UNIT // (self.columns * sum(fitting.depths) * fitting.itemsize)
            )
        return max(1, _WAVES_TO_A_UNIT // self.waves)


class Fitting(NamedTuple):
    dtype: DType
    depths: tuple[int, int]
    """Padded."""
    target: Target

    @classmethod
    def of(cls, dtype: DType, depths: tuple[int, int], target: Target) -> "Fitting":
        keys, values = (round_up(max(1, each), DEPTH_UNIT) for each in depths)
        return cls(dtype, (keys, values), target)

    @property
    def on_matrix_cores(self) -> bool:
        return self.dtype.itemsize == 2 and self.target.matrix_cores is not None

    @property
    def itemsize(self) -> int:
        """In shared memory."""
        return 2 if self.on_matrix_cores else 4

    def mma(self, tiling: Tiling) -> str:
        if not self.on_matrix_cores:
            return "FmaMma<float, 16, 8, 4>"
        is_deep = self.target.matrix_cores == "mfma" and tiling.columns >= DEPTH_UNIT
        return f"MatrixMma<{self.dtype.cpp}, 16, 16, {32 if is_deep else 16}>"

    def waves_per_simd(self, in_vectors: bool) -> int:
        """For AMD's launch bounds. With two, CDNA keeps sums in ordinary registers."""
        return 2 if self.on_matrix_cores and in_vectors and max(self.depths) <= 128 else 1

    def shared_bytes(self, kind: Pass, tiling: Tiling) -> int:
        own, passing = (
            tiling.rows * self._bytes(kind.own),
            tiling.columns * self._bytes(kind.passing),
        )
        largest = tiling.rows * max(self._bytes((kind.own[0], 0)), self._bytes((0, kind.own[1])))
        facts = kind.owns_keys * tiling.columns * FACT_BYTES
        if tiling.copies and kind is not FORWARD:
            lasting = own * (not tiling.holds) + 2 * (tiling.columns * self._bytes((1, 1)) + facts)
        else:
            lasting = own * (tiling.copies or not tiling.holds) + passing + facts
        return max(largest, tiling.waves * _STAGING_BYTES, lasting)

    def sum_registers(self, kind: Pass, wave_rows: int = FEWEST_ROWS) -> int:
        columns = sum(count * depth for count, depth in zip(kind.sums, self.depths, strict=True))
        return wave_rows * columns // self.target.wave_size

    def passes_over_keys(self) -> tuple[Pass, ...]:
        """dk and dv come from one kernel, if it has room for both."""
        least = self.shared_bytes(DK_AND_DV, Tiling(1, FEWEST_ROWS, self._columns[-1], holds=False))
        fits = least <= self.target.shared_bytes and self.sum_registers(DK_AND_DV) <= _SUMMING
        return (DK_AND_DV,) if fits else (DK, DV)

    def copying_tiling(self, rows: int) -> Tiling:
        """Returns that of the forward pass, where keys and values take no registers."""
        deepest = max(self.depths)
        wave_rows = 32 if rows >= 128 and deepest <= 128 else FEWEST_ROWS
        holds = wave_rows * deepest <= _HOLDING * 64
        # On AMD a lone wave's copies of a longer tile would spill its scalar registers.
        is_long = rows > FEWEST_ROWS or (64 < deepest <= 128 and self.target.platform == "cuda")
        columns = 64 if is_long else 32
        return Tiling(min(4, rows // wave_rows), wave_rows, columns, holds, copies=True)

    def copying_backward_tiling(self, kind: Pass, rows: int, only_scales: bool) -> Tiling:
        """Returns the longest that fits. A mask or a cap needs room for the logits once more."""

        def fits(tiling: Tiling) -> bool:
            held = tiling.holds * self._bytes(kind.own) // 4
            logits = (2 if only_scales else 3) * tiling.columns
            others = tiling.wave_rows * (held + logits) // self.target.wave_size
            registers = self.sum_registers(kind, tiling.wave_rows) + others
            has_room = self.shared_bytes(kind, tiling) <= self.target.shared_bytes
            return has_room and registers <= _WITH_COPIES[self.target.platform]

        wave_rows = 32 if rows >= 128 and only_scales and max(self.depths) <= 64 else FEWEST_ROWS
        candidates = (
            Tiling(4, wave_rows, columns, holds, copies=True)
            for columns in self._columns
            for holds in (True, False)
        )
        return next(filter(fits, candidates))

    def tiling(self, kind: Pass, rows: int) -> Tiling:
        """Returns the one nearest to so many rows that fits."""
        target = self.target
        doubles = kind is FORWARD and rows >= 128 and self.on_matrix_cores and self._copies == 1
        wave_rows = 32 if doubles and 2 * self.sum_registers(kind, 32) <= _SUMMING else FEWEST_ROWS
        own = self._bytes(kind.own) * wave_rows * self._copies // (4 * target.wave_size)
        holds = self.on_matrix_cores and own <= _HOLDING
        most = _LOADING_FEW_ROWS if rows == FEWEST_ROWS else _LOADING

        def loading(waves: int, columns: int) -> int:
            return columns * self._bytes(kind.passing) // (4 * waves * target.wave_size)

        def has_room(waves: int, columns: int) -> bool:
            logits = (1 if kind is FORWARD else 2) * wave_rows * columns // target.wave_size
            lasting = self.sum_registers(kind, wave_rows) + own * holds
            total = lasting + logits + loading(waves, columns)
            return loading(waves, columns) <= most and total <= _IN_ALL[target.platform]

        waves = rows // wave_rows
        if self.on_matrix_cores and loading(waves, self._columns[-1]) > _LOADING_FEW_ROWS:
            waves *= 2
        widest = self._columns[kind is not FORWARD or self._copies > 1 :]
        candidates = (
            Tiling(count, wave_rows, columns, holds)
            for count in (waves >> halvings for halvings in range(waves.bit_length()))
            for columns in widest
            if columns == widest[-1] or has_room(count, columns)
        )
        return next(it for it in candidates if self.shared_bytes(kind, it) <= target.shared_bytes)

    @property
    def _columns(self) -> tuple[int, ...]:
        return (64, 32, 16) if self.on_matrix_cores else (16, 8)

    @property
    def _copies(self) -> int:
        """gfx11 has each operand in both halves of a wave."""
        return 2 if self.target.name.startswith("gfx11") else 1

    def _bytes(self, counts: tuple[int, int]) -> int:
        """Of one token in such tiles."""
        stored = map(power_of_two_from, self.depths)
        return self.itemsize * sum(
            count * depth for count, depth in zip(counts, stored, strict=True)
        )
