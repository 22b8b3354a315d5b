"""The recipe in docs/operations.md, by which a row's bits do not depend on its batch."""

import numpy as np
import pytest

import ckjit
from tests.support import FP16, FP32, normal

LENGTH = 1536


@pytest.mark.two_cards
@pytest.mark.parametrize("op", ["gemm", "layernorm", "reduce"])
def test_f17_a_pinned_row_has_the_same_bits_in_any_batch(device, op):
    rows = 5000 if device.is_fast else 40
    x = ckjit.tensor(normal((rows, LENGTH), FP16 if op == "gemm" else FP32))
    function, others, keywords = getattr(ckjit, op), (), {}
    if op == "gemm":
        others, keywords = (ckjit.tensor(normal((48, LENGTH), FP16, 1)).T,), {"dtype": "fp32"}
    elif op == "reduce":
        others = ("sum", 1)
    listed = [each.id for each in ckjit.instances(function, x, *others, **keywords)]
    part_of_id = {"gemm": "gemm", "layernorm": "resident", "reduce": "blockwise_rows_vector1"}[op]
    pin = next(id for id in listed if part_of_id in id) + "_split2" * (op == "gemm")
    whole = function(x, *others, **keywords, instance=pin).numpy()
    for part in (slice(0, 2), slice(7, 30)):
        found = function(x[part], *others, **keywords, instance=pin).numpy()
        np.testing.assert_array_equal(found, whole[part])
