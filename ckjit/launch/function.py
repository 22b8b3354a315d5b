"""Makes an operation's public function from its declared signature."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from ckjit.arrays.dtypes import is_dtype
from ckjit.arrays.libraries import fast_library_of, is_traced, untraced
from ckjit.core.instance import Instance
from ckjit.core.operation import Arguments, Operation, Request
from ckjit.core.parameters import Option
from ckjit.core.quantized import with_quantized_first
from ckjit.jit.fast_paths import CallPath, FastPaths, facts_of
from ckjit.launch import general
from ckjit.launch.loaded import LoadedPlan
from ckjit.support import memos
from ckjit.support.generated import forwarder

Function = TypeVar("Function", bound=Callable[..., Any])
_CONSTANTS = (type(None), int, float, str, type, np.generic, Instance)


def declares(kind: type[Operation[Any]]) -> Callable[[Function], Function]:
    """Gives a signature, annotated from core/parameters.py, the body that runs the operation."""

    def decorate(declared: Function) -> Function:
        operation = kind(declared)
        shapes = [f"{name}.shape" for name in operation.required] or ["*_shapes(inputs)"]
        key = [*shapes, *operation.kinds(Option)]
        body = [
            f"try: _path = _fast_paths[{', '.join(key)}, instance]",
            "except Exception: _path = _general_path",  # If the call is at fault, that says how.
            f"return _path({', '.join(operation.signature.parameters)})",
        ]
        path = _GeneralPath(operation)
        paths = {"_fast_paths": path.fast_paths.by_key, "_general_path": path.run}
        function = forwarder(
            operation.name, operation.signature, body, {**paths, "_shapes": _shapes}
        )
        operation.function = update_wrapper(function, declared)
        vars(function)["operation"] = operation
        return cast(Function, function)

    return decorate


class _GeneralPath:
    """Runs any call, and learns a fast path for one that is repeated."""

    def __init__(self, operation: Operation[Any]) -> None:
        self._operation, self._options = operation, [*operation.kinds(Option), "instance"]
        self.fast_paths = FastPaths(self.run)

    def run(self, *values: Any) -> Any:
        operation = self._operation
        arguments = dict(zip(operation.signature.parameters, values, strict=True))
        if is_traced():
            return untraced(operation.function)(**arguments)
        if list in map(type, values) and (hashable := _as_tuples(arguments, self._options)):
            return operation.function(**arguments | hashable)
        request, revision = operation.bind(arguments), memos.revision
        results, loaded = general.execute(request, arguments["instance"], arguments["stream"])
        if loaded and revision == memos.revision:
            self._learn(arguments, request, loaded)
        if coding := operation.coding_for(request.arrays, request.options):
            return with_quantized_first(coding, arguments["out"], *results)
        return results

    def _learn(self, given: Arguments, request: Request, loaded: LoadedPlan) -> None:
        options = [given[name] for name in self._options]
        library = fast_library_of(arrays := list(request.arrays.values()))
        if not (library and all(map(_is_constant, options))):
            return
        text = library.text
        facts = [(type(it), facts_of(it, text.address, text.layout)) for it in arrays]
        types = [type(it) for name, it in given.items() if name not in request.scalars]
        variant = (loaded.spec, loaded.device, *facts, *types, *map(type, request.scalars.values()))
        shapes = [given[name].shape for name in request.operation.required]
        key = (*(shapes or _shapes(given["inputs"])), *options)
        self.fast_paths.add(key, variant, partial(_make, loaded, given, request))


def _make(loaded: LoadedPlan, given: Arguments, request: Request, otherwise: CallPath) -> CallPath:
    from ckjit.launch.fast_path import CallWriter

    return CallWriter(loaded, given, request).write(otherwise)


def _shapes(inputs: Any) -> list[Any]:
    """They stand in the key of an operation that has no arrays but its inputs."""
    return [getattr(each, "shape", None) for each in inputs.values()]


def _as_tuples(arguments: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Returns the lists of integers among the options, in the form that has a fast path."""
    found = {name: tuple(arguments[name]) for name in names if type(arguments[name]) is list}
    return {name: each for name, each in found.items() if name != "instance" and _is_constant(each)}


def _is_constant(option: object) -> bool:
    """A PyTorch scalar, say, is hashed by its identity, and a dispatcher may change its mind."""
    if isinstance(option, tuple):
        return all(each is None or type(each) is int for each in option)
    return isinstance(option, _CONSTANTS) or is_dtype(option)
