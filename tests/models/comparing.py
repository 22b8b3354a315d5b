"""Compares a model with its accelerated copy."""

import copy
from contextlib import contextmanager

import pytest

import ckjit
from ckjit.launch import general
from ckjit.support import memos


@contextmanager
def operations_run():
    """Gives a set, which gathers the names of ckjit's operations."""
    names, execute = set(), general.execute

    def noted(request, *others):
        names.add(request.operation.name)
        return execute(request, *others)

    memos.forget_choices()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(general, "execute", noted)
        yield names


def assert_near(found, expected, tolerance=1e-4):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    error, largest = (each.detach().double().abs().max() for each in (found - expected, expected))
    assert error <= tolerance * max(largest, 1e-3)


def assert_same_gradients(ours, theirs, tolerance=1e-3):
    for (name, found), expected in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert (found.grad is None) == (expected.grad is None), name
        if expected.grad is not None:
            assert_near(found.grad, expected.grad, tolerance)


def accelerated_copy(model, **options):
    ours = copy.deepcopy(model)
    return ours, ckjit.torch.accelerate(ours, **options)


def shaken(model):
    """Biases start as 0 and norms' weights as 1, which would hide a missing one."""
    for parameter in model.parameters():
        parameter.data += parameter.new_empty(parameter.shape).normal_() / 8
    return model
