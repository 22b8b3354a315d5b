"""The portable gemm's peer: a plain Triton kernel, held to the same mma.sync instructions."""

import os
from functools import partial
from typing import Any
from unittest import mock

import triton
import triton.language as tl

# Rows, columns and waves.
_TILINGS = ((128, 128, 4), (128, 128, 8), (128, 256, 8))
_DEPTH, _STAGES, _BAND_ROWS = 64, 3, 8


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_row: tl.tensor,
    a_step: tl.tensor,
    b_step: tl.tensor,
    b_column: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    band: tl.constexpr,
) -> None:
    """The sizes are whole tiles, and m is whole bands of them or less than one."""
    height = min(band, m // tile_m)
    block, per_band = tl.program_id(0), height * (n // tile_n)
    rows = (block // per_band * height + block % height) * tile_m + tl.arange(0, tile_m)
    columns = block % per_band // height * tile_n + tl.arange(0, tile_n)
    steps = tl.arange(0, tile_k)
    a += rows[:, None] * a_row + steps[None, :] * a_step
    b += steps[:, None] * b_step + columns[None, :] * b_column
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(k // tile_k):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += tile_k * a_step
        b += tile_k * b_step
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty))


def _product(rows: int, columns: int, waves: int, a: Any, b: Any) -> Any:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    arguments = a, b, c, m, n, k, *a.stride(), *b.stride(), rows, columns, _DEPTH, _BAND_ROWS
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
        launch = _kernel[(m // rows * (n // columns),)]
        compiled = launch(*arguments, num_warps=waves, num_stages=_STAGES)
    assert "wgmma" not in compiled.asm.get("ptx", ""), "this Triton ignores DISABLE_MMA_V3"
    return c


CONTENDERS = {
    f"{rows}x{columns}/{waves}": partial(_product, rows, columns, waves)
    for rows, columns, waves in _TILINGS
}
