"""What is particular to cross_entropy. tests/conformance has the rest."""

import numpy as np
import pytest

import ckjit
from ckjit.core.spec import Spec
from ckjit.targets import LISTED_TARGETS
from tests.support import BF16, FP16, FP32, FP64, assert_close, dense, f64, normal, request_of


def by_pytorch(torch, logits, target, dloss=1.0, weight=None, **options):
    """Returns the loss and its gradient."""
    leaf = torch.tensor(f64(logits), requires_grad=True)
    weight = None if weight is None else torch.tensor(f64(weight))
    target = torch.tensor(target.astype(np.int64))
    loss = torch.nn.functional.cross_entropy(leaf, target, weight, **options)
    loss.backward(torch.tensor(f64(dloss)).expand_as(loss))
    return loss.detach().numpy(), leaf.grad.numpy()


def both_ways(logits, target, dloss=1.0, instance=None, **options):
    """The gradient is written over the logits."""
    logits = ckjit.tensor(logits)
    loss, lse = ckjit.cross_entropy(logits, target, return_lse=True, instance=instance, **options)
    dloss = np.broadcast_to(np.asarray(dloss, lse.dtype), loss.shape)
    ckjit.cross_entropy_backward(dloss, logits, target, lse, out=logits, **options)
    return loss.numpy(), logits.numpy()


@pytest.mark.parametrize(
    ("classes", "dtype", "instance"),
    [(50_257, BF16, "chunked"), (50_257, FP32, "split"), (1000, FP16, None), (21, FP32, None)],
)
def test_n2_smoothed_weighted_and_ignored_targets(device, torch, classes, dtype, instance):
    logits = normal((9, classes), dtype) * dtype.type(4)
    target = np.array([0, classes - 1, -100, 1, 2, classes - 2, classes // 2, 7, 3], np.int32)
    options = {"weight": np.abs(normal((classes,), FP32)), "label_smoothing": 0.1}
    found = both_ways(logits, target, 3, instance, **options)
    for ours, exact in zip(found, by_pytorch(torch, logits, target, 3, **options), strict=True):
        assert_close(ours, exact, 2e-7)


@pytest.mark.two_cards
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_n2_masked_classes_and_every_target_ignored(device, torch, reduction):
    logits, target = normal((4, 300), FP32), np.array([299, 5, 0, 7])
    logits[0, :-1], logits[1, 9:], logits[2] = -np.inf, -np.inf, logits[2] + 100
    masked = logits.copy()
    masked[3] = -np.inf
    for arrays in ((logits, target), (masked, target), (logits, np.full(4, -100))):
        found = both_ways(*arrays, reduction=reduction)
        exact = by_pytorch(torch, *arrays, reduction=reduction)
        np.testing.assert_allclose(found[0], exact[0], 1e-5)
        np.testing.assert_allclose(found[1], exact[1], 1e-4, 1e-7)


@pytest.mark.two_cards
def test_a_target_that_is_no_class_spoils_its_own_row_alone(device):
    target, weight = np.array([3, 300, -1, 2**40, -(2**63), 299]), np.ones(300, FP32)
    loss, gradient = both_ways(normal((6, 300), FP32), target, weight=weight, reduction="none")
    is_wrong = np.array([False, True, True, True, True, False])
    np.testing.assert_array_equal(np.isnan(loss), is_wrong)
    np.testing.assert_array_equal(np.isnan(gradient), np.tile(is_wrong[:, None], 300))


@pytest.mark.cpu_and_one_card
def test_the_mean_of_many_rows(device, torch):
    logits = normal((20_000, 2), FP64)
    target = np.where(logits[:, 0] > 1, 255, logits[:, 1] > 0.5).astype(np.uint8)
    exact = by_pytorch(torch, logits, target, ignore_index=255)
    for ours, expected in zip(both_ways(logits, target, ignore_index=255), exact, strict=True):
        np.testing.assert_allclose(ours, expected, 1e-12, 1e-18)


def test_no_rows():
    logits, target = np.ones((0, 5), FP32), np.ones(0, np.int64)
    assert np.isnan(both_ways(logits, target)[0])
    assert both_ways(logits, target, reduction="sum")[0] == 0


@pytest.mark.parametrize("target", LISTED_TARGETS, ids=lambda each: each.name)
def test_in_place_it_needs_a_few_numbers_for_each_row(target):
    logits, labels, lse = dense((8192, 50257), BF16), dense((8192,), "int64"), dense((8192,), FP32)
    for request in (
        request_of("cross_entropy", logits, labels, return_lse=True),
        request_of("cross_entropy_backward", dense((), BF16), logits, labels, lse, out=logits),
    ):
        call = Spec.of(request, target)
        assert call.plan(call.select()).workspace_offsets()[1] <= 8 * 8192
        assert sum(it.nbytes for it in call.results.values() if it != logits) <= 8 * 8192


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"target": np.zeros((4, 5), np.int64)}, "less the last axis"),
        ({"target": np.zeros(4, FP32)}, "target is fp32"),
        ({"weight": np.ones(4, FP32)}, "one value for each class"),
        ({"label_smoothing": 1.5}, "from 0 to 1"),
        ({"ignore_index": 2**63}, "beyond int64"),
        ({"reduction": "avg"}, "mean"),
        ({"logits": np.ones((), FP32)}, "no axes"),
    ],
)
def test_a_mistake_is_named(changed, message):
    given = {"logits": np.ones((4, 5), FP32), "target": np.zeros(4, np.int64)}
    with pytest.raises(ckjit.Error, match=message):
        ckjit.cross_entropy(**given | changed)
