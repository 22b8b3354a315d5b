"""Which element of which matrix each lane of an MFMA or WMMA instruction holds."""

import re
from dataclasses import dataclass

MATRIX_OPCODE = re.compile(
    r"v_(?:mfma|wmma)_(?P<result>f32|f64|i32)_(?P<size>16|32)x(?P=size)x(?P<depth>\d+)_?"
    r"(?P<a>f16|bf16|f32|f64|i8|iu8|fp8|bf8|f8f6f4)(?:_(?P<b>fp8|bf8))?(?:_1k)?"
)
ELEMENT_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2}
ELEMENT_BYTES |= dict.fromkeys(("i8", "iu8", "fp8", "bf8", "f8f6f4"), 1)


@dataclass(frozen=True)
class MatrixLayout:
    """Of D = A B + C, where D and C are size x size and A is size x depth."""

    family: str
    size: int
    depth: int
    a_type: str
    b_type: str
    result_type: str

    @classmethod
    def of(cls, family: str, opcode: str) -> "MatrixLayout | None":
        match = MATRIX_OPCODE.fullmatch(opcode)
        if match is None:
            return None
        size, depth = int(match["size"]), int(match["depth"])
        return cls(family, size, depth, match["a"], match["b"] or match["a"], match["result"])

    @property
    def lanes(self) -> int:
        return 64 if self.family.startswith("cdna") else 32

    @property
    def groups(self) -> int:
        """A group of lanes has one lane for each row of A, and for each column of B and D."""
        return self.lanes // self.size

    @property
    def inputs_per_lane(self) -> int:
        # On RDNA3 both groups hold the whole of A and B.
        return self.depth if self.family == "rdna3" else self.depth // self.groups

    @property
    def results_per_lane(self) -> int:
        return self.size // self.groups

    def a(self, lane: int, element: int) -> tuple[int, int]:
        """[m, k]"""
        group, row = divmod(lane, self.size)
        if self.family == "rdna3":
            return row, element
        run = min(self.inputs_per_lane, 16)
        if self.family == "rdna4":
            run = 8 // ELEMENT_BYTES[self.a_type]
        return row, self._dealt_in_runs(run, group, element)

    def b(self, lane: int, element: int) -> tuple[int, int]:
        """[k, n]"""
        column, k = self.a(lane, element)
        return k, column

    def d(self, lane: int, element: int) -> tuple[int, int]:
        """[m, n]"""
        group, column = divmod(lane, self.size)
        run = 8 if self.family == "rdna4" else 4
        if self.family == "rdna3" or self.result_type == "f64":
            run = 1
        return self._dealt_in_runs(run, group, element), column

    def _dealt_in_runs(self, run: int, group: int, element: int) -> int:
        """Indices are dealt to the groups in turn, `run` consecutive ones at a time."""
        deal, within_run = divmod(element, run)
        return (deal * self.groups + group) * run + within_run
