"""Cards beyond the five on which every test runs, in a process of their own."""

import os

import amdsim
import pytest

from tests.availability import unavailable
from tests.support import require_compiler, run_script

SCRIPT = """
import amdsim, ckjit, numpy as np
random = np.random.default_rng(0)
a, b = (random.integers(-3, 4, (rows, 136)).astype("f2") for rows in (72, 88))
assert (ckjit.reduce(a, "sum", 1) == a.astype("f8").sum(1)).all()
assert (ckjit.gemm(a, b.T) == a.astype("f8") @ b.astype("f8").T).all()
print(any(name.startswith("v_wmma") for name in amdsim.last_launch().opcodes))
"""


@pytest.mark.parametrize(
    ("arch", "has_wmma"),
    [("gfx1101", True), ("gfx1151", True), ("gfx1200", True), ("gfx1030", False)],
)
def test_a_sibling_takes_its_familys_kernel_and_another_card_the_plain_one(arch, has_wmma):
    require_compiler(arch)
    if "AMDSIM_CARDS" not in os.environ:
        unavailable("the simulated cards are not in use")
    ended = run_script(SCRIPT, AMDSIM_CARDS=amdsim.Card(arch), CKJIT_DEVICE="hip:0")
    assert ended.stdout == f"{has_wmma}\n"
