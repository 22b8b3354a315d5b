"""One of two processes that train and shard an accelerated model. It takes its rank and a file."""

import copy
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.utils._pytree import tree_leaves

import ckjit
from tests.models.comparing import accelerated_copy, assert_near, operations_run
from tests.models.test_accelerate import TOKENS, network


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def check_gradients(model, theirs, tokens):
    with operations_run() as run:
        model(tokens).square().mean().backward()
    assert {"gemm", "rmsnorm_backward", "layernorm_backward"} <= run, run
    for found, expected in zip(model.parameters(), theirs.parameters(), strict=True):
        assert_near(whole(found.grad), expected.grad, 1e-3)


def train(rank, mesh):
    plain, tokens = network().train(), TOKENS[:2, :4]
    (theirs := copy.deepcopy(plain))(tokens).square().mean().backward()
    own = tokens[rank : rank + 1]
    check_gradients(
        torch.nn.parallel.DistributedDataParallel(accelerated_copy(plain)[0]), theirs, own
    )
    for is_accelerated_first in (True, False):
        model = accelerated_copy(plain)[0] if is_accelerated_first else copy.deepcopy(plain)
        for part in (model[1], model[2].a, model[2], model):
            fully_shard(part, mesh=mesh)
        ckjit.torch.accelerate(model)
        check_gradients(model, theirs, own)

    model, _ = accelerated_copy(plain)
    plan = {"2.a": ColwiseParallel(), "2.b": ColwiseParallel()}
    plan |= {"2.c": RowwiseParallel(output_layouts=Shard(1)), "3": SequenceParallel()}
    parallelize_module(model, mesh, plan)
    model[3].register_forward_hook(lambda _, __, result: result.full_tensor())
    check_gradients(model, theirs, tokens)


def check_op(mesh, op, given, placements, /, **options):
    """`given` has each tensor with its axis, or None. No placement may have to change."""
    plain = {name: it.clone().requires_grad_() for name, (it, _) in given.items()}
    sharded = {
        name: distribute_tensor(
            it, mesh, [Replicate() if at is None else Shard(at)]
        ).requires_grad_()
        for name, (it, at) in given.items()
    }
    with CommDebugMode() as counted:
        found = op(**sharded, **options)
    expected = op(**plain, **options)
    assert (str(found.placements[0]), counted.get_total_counts()) == placements, (
        op,
        found.placements,
    )
    assert_near(whole(found), expected)
    whole(found).square().sum().backward(), expected.square().sum().backward()
    for ours, theirs in zip(tree_leaves(sharded), tree_leaves(plain), strict=True):
        assert_near(whole(ours.grad), theirs.grad, 1e-3)


def shard(mesh):
    ops, drawn = ckjit.torch, torch.randn
    a, b, bias = drawn(3, 5, 24), drawn(24, 24), drawn(24)
    check_op(mesh, ops.gemm, {"a": (a, 1), "b": (b, None), "bias": (bias, None)}, ("S(1)", 0))
    check_op(mesh, ops.gemm, {"a": (a, None), "b": (b, 1), "bias": (bias, 0)}, ("S(2)", 0))
    deep = {"a": (a, 2), "b": (b, 0), "bias": (bias, None)}
    check_op(mesh, ops.gemm, deep, (str(torch.distributed.tensor.Partial()), 0))
    check_op(mesh, ops.layernorm, {"x": (a, 0), "weight": (bias, None)}, ("S(0)", 0))
    check_op(mesh, ops.rmsnorm, {"x": (a, 2), "weight": (bias, None)}, ("R", 1))
    check_op(mesh, ops.softmax, {"x": (a, 1)}, ("S(1)", 0))
    check_op(mesh, ops.reduce, {"x": (a, 2)}, ("S(1)", 0), op="mean", axis=1)
    heads = {"q": drawn(1, 4, 5, 16), "k": drawn(1, 2, 5, 16), "v": drawn(1, 2, 5, 16)}
    check_op(mesh, ops.attention, {it: (heads[it], 1) for it in heads}, ("S(1)", 0), causal=True)

    sharded = [distribute_tensor(it, mesh, [Shard(at)]) for it, at in ((a, 2), (b, 0))]
    compiled = torch.compile(ops.gemm, fullgraph=True, backend="aot_eager")
    assert_near(whole(compiled(*sharded, activation="relu")), (a @ b).relu())


if __name__ == "__main__":
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    train(rank, mesh := init_device_mesh("cpu", (2,)))
    shard(mesh)
    dist.destroy_process_group()
