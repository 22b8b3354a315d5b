"""The skinny kernel, and the tiled one's unaligned vectors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from tests.ops.test_gemm import check_product
from tests.ops.test_gemm_fusion import check_everything_fused
from tests.support import (
    BF16,
    FP16,
    GEMM,
    assert_rounded,
    f64,
    gemm_problem,
    instances_of,
    integers,
    request_of,
)


@pytest.fixture(autouse=True)
def has_matrix_cores(device):
    if device.name == "cpu":
        pytest.skip("the cpu has neither kernel")


def ids_with(word, instances):
    found = [each.id for each in instances if word in each.id]
    assert found
    return found


def among_nans(values, offset):
    """On the device, in lines with NaN before, between and after them."""
    lines, length = values.shape
    host = np.full((lines, offset + length + 5), np.nan, values.dtype)
    host[:, offset : offset + length] = values
    return ckjit.tensor(host)[:, offset : offset + length]


@pytest.mark.parametrize(
    ("shape", "layout"), [((5, 40, 1160), "rcr"), ((41, 18, 333), "rrr")], ids=["aligned", "ragged"]
)
def test_every_listed_skinny_instance(device, shape, layout):
    instances = GEMM.instances(gemm_problem(*shape, FP16, layout), device.target)
    for id in ids_with("skinny", instances):
        check_product(*shape, FP16, layout, instance=id)
    check_product(*shape, FP16, layout, instance=f"{id}_split3")


@pytest.mark.parametrize(
    "types",
    ["bf16 bf16", "fp32 fp32", "fp64 fp64", "int8 int8", "fp16 int8", "e4m3fn e4m3fn"],
)
def test_skinny_types(device, types):
    first, second = (ckjit.empty((), name).dtype for name in types.split())
    # Widened fp8 streams only in aligned lines.
    for k in (592,) if "e4m3fn" in types else (592, 589)[device.is_simulated :]:
        a, b = integers((3, k), first), integers((20, k), second).T
        instances = instances_of(
            request_of("gemm", ckjit.tensor(a), ckjit.tensor(b)), device.target
        )
        if "16x16x4" in instances[-1].id:
            pytest.skip("no matrix cores take these types")
        assert "skinny" in instances[0].id
        assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))


@pytest.mark.two_cards
@pytest.mark.parametrize("word", ["skinny", "_unaligned-ab"])
@pytest.mark.parametrize("turned", [False, True], ids=["along-k", "across-k"])
def test_what_lies_beside_a_line_is_not_multiplied(device, word, turned):
    for offset, k in ((0, 131), (3, 129), (7, 135)):
        a, b = integers((9, k), BF16), integers((70, k), BF16)
        first, second = (
            among_nans(each.T, offset).T if turned else among_nans(each, offset) for each in (a, b)
        )
        request = request_of("gemm", first, second.T)
        listed = [each for each in instances_of(request, device.target) if word in each.id]
        id = ids_with("skinny" if word == "skinny" else "tiled", listed)[0]
        assert_rounded(ckjit.gemm(first, second.T, instance=id), f64(a) @ f64(b).T)


@pytest.mark.parametrize("layout", ["rcr", "crr"])
def test_every_unaligned_tiling(device, layout):
    instances = GEMM.instances(gemm_problem(21, 27, 333, FP16, layout), device.target)
    for id in ids_with("intrawave_unaligned-ab", instances):
        check_product(75, 67, 333, FP16, layout, instance=id)


@pytest.mark.two_cards
@pytest.mark.parametrize("shape", [(5, 67, 200), (67, 5, 200)], ids=["wide", "tall"])
def test_everything_fused_whichever_side_is_long(device, shape):
    check_everything_fused(*(side + 1 for side in shape), batch=(2,))


@pytest.mark.two_cards
def test_an_instance_names_what_its_loads_need(device):
    id = "gemm_skinny_fp16_rcr_long-b_rows16_waves8_steps4"
    with pytest.raises(ValueError, match="its a needs contiguous lines along k, aligned"):
        check_product(4, 64, 1001, instance=id)
    with pytest.raises(ValueError, match=r"its b needs contiguous lines along k$"):
        check_product(4, 64, 64, placements=({}, {"step": 2}, {}), instance=f"{id}_unaligned-ab")


@pytest.mark.gpu
def test_any_skinny_product(device):
    placement = st.fixed_dictionaries({"offset": st.sampled_from([0, 0, 1, 4])})

    @settings(max_examples=60)
    @given(
        st.permutations([st.integers(1, 70), st.integers(1, 3000)]),
        st.data(),
        st.sampled_from(["rcr", "rrr", "crr", "ccc"]),
        st.tuples(*[placement] * 3),
    )
    def agrees(sides, data, layout, placements):
        m, n = map(data.draw, sides)
        k = data.draw(st.integers(1, 600)) * data.draw(st.sampled_from([1, 8]))
        check_product(m, n, k, BF16, layout, placements)

    agrees()


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1024, 1023])
def test_a_long_operand_of_four_billion_elements(large_place, torch, k):
    a = torch.randint(-3, 4, (2**32 // k + 3, k), device=large_place, dtype=torch.float16)
    b = torch.randint(-3, 4, (3, k), device=large_place, dtype=torch.float16).T
    assert torch.equal(ckjit.gemm(a, b)[-999:].double(), a[-999:].double() @ b.double())
