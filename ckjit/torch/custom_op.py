"""An operation as a custom op: its schema, and how it is run, faked, differentiated and vmapped."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries.pytorch import refuse_tangent, torch_dtype
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.core.gradient import gradient_of
from ckjit.core.operation import Arguments, Operation, Request
from ckjit.core.quantized import with_stand_ins
from ckjit.launch.general import record_call
from ckjit.storage import recording
from ckjit.torch import autocast, autograd
from ckjit.torch.compile_cache import tag_compile_cache
from ckjit.torch.residuals import offer_to_inductor
from ckjit.torch.schema import Schema, to_arguments

Fake = Callable[[Arguments], tuple[Any, ...]]
_LIBRARY = torch.library.Library("ckjit", "FRAGMENT")
_KEYS = torch._C.DispatchKey
_REACH_KERNEL: dict[int, bool] = {}


class CustomOp:
    """It returns the first result, the outputs that were asked for, and the other results.

    An op with a gradient may write to no argument, so the new values of updated arrays come last.
    """

    def __init__(self, operation: Operation[Any], functions: Any) -> None:
        self.operation, self.schema, self.functions = operation, Schema(operation), functions
        self.gradient = gradient_of(operation)
        self.updated = operation.updated
        self._switches = [kind.switch for kind in self.schema.outputs.values()]
        name = f"ckjit::{operation.name}"
        torch.library.define(name, self.schema.text, tags=torch.Tag.pt2_compliant_tag)
        self.op = getattr(torch.ops.ckjit, operation.name).default
        self._defaults = {each.name: each.default_value for each in self.op._schema.arguments}
        self._differentiated = make_autograd_impl(self.op, Info(self._backward, self._set_up))
        torch.library.impl(name, "default", lambda *values: self._serve(values, None))
        torch.library.register_fake(name, lambda *values: self._serve(values, self._fake))
        torch.library.register_vmap(name, self._vmap)
        # What register_autograd would register gives a forward-mode gradient of zero.
        _LIBRARY.impl(operation.name, self._at_autograd, "Autograd", with_keyset=True)

    def run(self, arguments: Arguments, fake: Fake | None = None) -> list[Any]:
        """Returns the results, and updates arrays in place."""
        given, made = arguments.copy(), []
        for name, kind in self.schema.outputs.items():
            if given.pop(kind.switch):
                held = [given[each] for each in kind.holds if given[each] is not None]
                dtype = reduce(torch.promote_types, (each.dtype for each in held))
                given[name] = torch.empty_like(held[0], dtype=dtype)
                made.append(given[name])
        if switch := self.gradient.statistics_switch:
            given[switch] = self.gradient.has_statistics(given)
        results = fake(given) if fake else self.operation.function(**given)
        first, *others = results if type(results) is tuple else [results]
        return [*(first.arrays if type(first) is Quantized else [first]), *made, *others]

    def set_up(self, ctx: Any, arguments: Arguments, results: Sequence[Any]) -> None:
        """Tells autograd what the gradient needs. Statistics have no gradient of their own."""
        ctx.outputs = 1 + sum(map(bool, map(arguments.get, self._switches)))
        if autograd.set_up(ctx, self.gradient, arguments, results) and len(results) > 1:
            ctx.mark_non_differentiable(*results[ctx.outputs :])
            ctx.set_materialize_grads(False)

    def described(self, values: Sequence[Any]) -> tuple[Request, dict[str, Any]]:
        """Returns the op's call with Layouts for its arrays, and those arrays."""
        return self._described(to_arguments(self.schema.kinds, self._named(values)))

    def shaped(self, values: Sequence[Any]) -> Any:
        """Returns what the op would, but empty."""
        return self._serve(values, lambda arguments: self._empty(*self._described(arguments)))

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        """PyTorch leaves out the last ones if they have their default values."""
        return self._defaults | dict(zip(self._defaults, values, strict=False))

    def _serve(self, values: Sequence[Any], fake: Fake | None) -> Any:
        arguments = to_arguments(self.schema.kinds, self._named(values))
        self._warn_of_autocast(values)
        copies = {name: arguments[name].clone() for name in overwritten(self.updated, arguments)}
        results = [*self.run(arguments | copies, fake), *copies.values()]
        return results[0] if self.operation.has_one_result else results

    def _described(self, arguments: Arguments) -> tuple[Request, dict[str, Any]]:
        request = self.operation.bind(arguments)
        layouts = {
            name: Layout(tuple(each.shape), each.stride(), to_dtype(each.dtype, name))
            for name, each in request.arrays.items()
        }
        return request._replace(arrays=layouts), request.arrays

    def _fake(self, arguments: Arguments) -> tuple[Any, ...]:
        tag_compile_cache()
        offer_to_inductor()
        request, tensors = self._described(arguments)
        results = self._empty(request, tensors)
        _record_unless_symbolic(request, tensors, arguments["instance"])
        return results

    def _empty(self, request: Request, tensors: dict[str, Any]) -> tuple[Any, ...]:
        _, layouts, _, options = request
        first, results = next(iter(tensors.values())), []
        seen = with_stand_ins(layouts, options)
        for shape, dtype, like in self.operation.results(seen, options, options.dtype).values():
            order = list(range(len(shape)))
            is_turned = like and (
                seen[like] is not layouts[like] or not tensors[like].is_contiguous()
            )
            if like and is_turned and not seen[like].may_repeat_elements():
                order = seen[like].axes_by_stride()
            place = {"dtype": torch_dtype(dtype), "device": first.device}
            results.append(torch.empty_permuted(shape, order, **place))
        if coding := self.operation.coding_for(seen, options):
            return assembled(results[:2], coding), *results[2:]
        return tuple(results)

    def _at_autograd(self, keys: Any, *values: Any) -> Any:
        """Every call of the op comes by here: an exported one too, and each level of torch.func."""
        if forward_ad._current_level >= 0:
            for name, given in self._named(values).items():
                for each in given if isinstance(given, list) else [given]:
                    refuse_tangent(each, name)
        # As in compiled code. A second pass through the dispatcher would cost as much as the call.
        if not torch.is_grad_enabled() and _reaches_kernel(keys):
            return self._serve(values, None)
        self._warn_of_autocast(values)  # PyTorch may remember a fake result, and not ask again.
        return self._differentiated(keys, *values)

    def _warn_of_autocast(self, values: Sequence[Any]) -> None:
        if self.operation.autocast == "warns" and autocast.is_on():
            autocast.warn_if_wide(self.operation.name, *values[: len(self.operation.required)])

    def _set_up(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.wanted = list(map(autograd.wanted, inputs))
        results = output if isinstance(output, list) else [output]
        arguments = to_arguments(self.schema.kinds, self._named(inputs))
        ctx.quantized = [name for name, each in arguments.items() if type(each) is Quantized]
        self.set_up(ctx, arguments, results)

    def _backward(self, ctx: Any, gradient: Any) -> tuple[Any, ...]:
        given = gradient if isinstance(gradient, list) else [gradient]
        needed = dict(zip(self._defaults, ctx.wanted[: len(ctx.needs_input_grad)], strict=False))
        first = autograd.first_given(given)
        needs = [name for name, each in needed.items() if each and first is not None]
        needs = [name for name in needs if name not in ctx.quantized]
        found = autograd.gradients(ctx, self.gradient, self.functions, needs, given)
        for name in [each for each in needed if each not in needs or each not in found]:
            found[name] = autograd.refusal(first, needed[name], self.gradient, name)
        return tuple(map(found.get, needed))

    def _vmap(self, info: Any, batch_axes: Sequence[Any], *values: Any) -> Any:
        """Makes one call if the operation can, and otherwise one for each of the batch."""
        flat, tree = tree_flatten(list(values))
        pairs = list(zip(flat, tree.flatten_up_to(list(batch_axes)), strict=True))

        def each_batched(change: Callable[[Any, int], Any]) -> Any:
            return tree.unflatten([it if at is None else change(it, at) for it, at in pairs])

        named = self._named(each_batched(lambda tensor, at: tensor.movedim(at, 0)))
        axes_by_name = zip(named, map(tree_leaves, batch_axes), strict=False)
        batched = {name for name, found in axes_by_name if set(found) - {None}}
        is_usual = named["instance"] is None and not named.get("quantized_forms")
        if whole := is_usual and self.operation.with_batch_axis(named, batched):
            results = self.op(*whole.values())
        else:
            picks = (partial(torch.select, index=number) for number in range(info.batch_size))
            calls = (self.op(*each_batched(pick)) for pick in picks)
            results = tree_map(lambda *each: torch.stack(each), *calls)
        return results, tree_map(lambda _: 0, results)


def _reaches_kernel(keys: Any) -> bool:
    """Whether no mode, subclass or transform lies between autograd and the device."""
    if (raw := keys.raw_repr()) not in _REACH_KERNEL:
        below = (keys & torch._C._after_ADInplaceOrView_keyset).remove(_KEYS.BackendSelect)
        _REACH_KERNEL[raw] = below.highestPriorityTypeId() in (_KEYS.CPU, _KEYS.CUDA)
    return _REACH_KERNEL[raw]


def _record_unless_symbolic(request: Request, tensors: dict[str, Any], instance: Any) -> None:
    """A model on meta or fake tensors makes the calls that it will make on real ones."""
    recording.follow_variable()
    sizes = (
        it
        for each in tensors.values()
        for it in (*each.shape, *each.stride(), each.storage_offset())
    )
    if recording.active and all(type(size) is int for size in sizes):
        starts = {name: it.storage_offset() * it.element_size() for name, it in tensors.items()}
        layouts = {
            name: layout._replace(aligned=starts[name] % VECTOR_BYTES == 0)
            for name, layout in request.arrays.items()
        }
        record_call(request._replace(arrays=layouts), instance)


def overwritten(updated: Sequence[tuple[str, str]], arguments: Arguments) -> list[str]:
    """Returns the names of the arrays that this call updates."""
    given = [(name, arguments[switch]) for name, switch in updated if arguments[name] is not None]
    return [name for name, switch in given if switch is None or switch]
