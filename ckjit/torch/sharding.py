"""Runs an op on DTensors: each device makes the call on its own part."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves

from ckjit.core.sharding import Sharding
from ckjit.errors import ArgumentError
from ckjit.torch.custom_op import CustomOp

DISTRIBUTED_TYPES: tuple[type, ...] = ()
if torch.distributed.is_available():
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    DISTRIBUTED_TYPES = (DTensor,)


def register_sharding(custom: CustomOp) -> None:
    for kind in DISTRIBUTED_TYPES:
        torch.library.register_torch_dispatch(custom.op, kind, partial(_dispatch, custom))


def _dispatch(custom: CustomOp, kind: Any, op: Any, types: Any, values: Any, keywords: Any) -> Any:
    with torch.no_grad():
        return _ShardedCall(custom, values).run()


class _ShardedCall:
    def __init__(self, custom: CustomOp, values: Sequence[Any]) -> None:
        self._custom = custom
        self._flat, self._tree = tree_flatten(list(values))
        places = [at for at, each in enumerate(self._flat) if isinstance(each, torch.Tensor)]
        # One tensor may be given twice, so each place has a stand-in by which it is known.
        stand_ins = {at: _on_meta(self._flat[at], self._flat[at].shape) for at in places}
        self._request, tensors = custom.described(self._values(stand_ins))
        place_of = {id(each): at for at, each in stand_ins.items()}
        self._places = {name: place_of[id(each)] for name, each in tensors.items()}
        self._tensors = {name: self._flat[at] for name, at in self._places.items()}
        meshes = {name: getattr(each, "device_mesh", None) for name, each in self._tensors.items()}
        self._mesh = next(each for each in meshes.values() if each is not None)
        for name, mesh in meshes.items():
            if mesh is None or mesh != self._mesh:
                raise ArgumentError(f"{name} is not a DTensor on the mesh of the other arguments")

    def run(self) -> Any:
        mesh, whole = self._mesh, self._result_shapes({})
        offered = self._custom.operation.shardings(self._request.arrays, self._request.options)
        possible = [{}, *filter(self._divides_alike, offered)]
        chosen = [min(possible, key=partial(self._cost, at)) for at in range(mesh.ndim)]

        parts = {}
        for name, tensor in self._tensors.items():
            part = (
                tensor.detach()
                .redistribute(mesh, [_placement(it, name) for it in chosen])
                .to_local()
            )
            for at, sharding in enumerate(chosen):
                if name in sharding and sharding[name] is None:
                    part = part / mesh.size(at)
            parts[self._places[name]] = part
        results = tree_leaves(returned := self._custom.op(*self._values(parts)))

        doubled = [sharding and self._result_shapes(sharding) for sharding in chosen]
        for at, (part, shape) in enumerate(zip(results, whole, strict=True)):
            placements = [_of_result(shape, each[at]) if each else Replicate() for each in doubled]
            stride = torch.empty(shape, device="meta").stride()
            results[at] = DTensor.from_local(
                part.contiguous(), mesh, placements, run_check=False, shape=shape, stride=stride
            )
        return results if isinstance(returned, list) else results[0]

    def _values(self, tensors: dict[int, Any]) -> Any:
        return self._tree.unflatten([tensors.get(at, each) for at, each in enumerate(self._flat)])

    def _result_shapes(self, sharding: Sharding) -> list[Any]:
        """With the divided axes doubled, which shows the axis of each result that follows them."""
        stand_ins = {}
        for name, tensor in self._tensors.items():
            sizes = [
                it * (2 if at == sharding.get(name) else 1) for at, it in enumerate(tensor.shape)
            ]
            stand_ins[self._places[name]] = _on_meta(tensor, sizes)
        return [each.shape for each in tree_leaves(self._custom.shaped(self._values(stand_ins)))]

    def _divides_alike(self, sharding: Sharding) -> bool:
        """Axes of unequal lengths, as of grouped heads, stay in step only in equal parts."""
        sizes = [self._tensors[name].shape[at] for name, at in sharding.items() if at is not None]
        if not sizes or any(size == 0 for size in sizes):
            return False
        return all(it == sizes[0] for it in sizes) or not any(
            it % self._mesh.size() for it in sizes
        )

    def _cost(self, mesh_axis: int, sharding: Sharding) -> tuple[Any, int]:
        """The bytes that are sent, and then the arrays that are cut where they lie."""
        sent, cut = 0, 0
        for name, tensor in self._tensors.items():
            now = tensor.placements[mesh_axis]
            if now != _placement(sharding, name):
                cut += now.is_replicate()
                sent += 0 if now.is_replicate() else tensor.numel() * tensor.element_size()
        return sent, cut


def _on_meta(tensor: Any, shape: Sequence[Any]) -> Any:
    return torch.empty(shape, dtype=tensor.dtype, device="meta")


def _placement(sharding: Sharding, name: str) -> Any:
    return Replicate() if sharding.get(name) is None else Shard(sharding[name])


def _of_result(shape: Sequence[Any], doubled: Sequence[Any]) -> Any:
    changed = (at for at, size in enumerate(shape) if size != doubled[at])
    return next(map(Shard, changed), Partial())
