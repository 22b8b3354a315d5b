"""Tells whose an array is. A library's module is imported only once its user has imported it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ckjit.arrays.libraries.library import OWN, AnyProducer, FastLibrary, Library
from ckjit.arrays.libraries.numpy import NumPy
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentTypeError

_BY_TYPE: dict[type, Library] = {Tensor: OWN}
_NUMPY, _ANY_PRODUCER = NumPy(), AnyProducer()


def library_of(array: Any, name: str) -> Library:
    if type(array) not in _BY_TYPE:
        _BY_TYPE[type(array)] = _recognise(array, name)
    return _BY_TYPE[type(array)]


def fast_library_of(arrays: list[Any]) -> FastLibrary | None:
    """Returns the arrays' library, if they are all of one, and it has fast paths."""
    library, *others = {library_of(array, "an array") for array in arrays}
    return library if isinstance(library, FastLibrary) and not others else None


def is_traced() -> bool:
    """Whether torch.compile is reading the caller, which should then go on `untraced`."""
    compiler = sys.modules.get("torch._dynamo") and sys.modules["torch"].compiler
    return bool(compiler and compiler.is_dynamo_compiling())


def untraced(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)


def _recognise(array: Any, name: str) -> Library:
    def is_a(module: str, kind: str) -> bool:
        return isinstance(array, getattr(sys.modules.get(module), kind, ()))

    if is_a("numpy.ma", "MaskedArray"):
        raise ArgumentTypeError(f"{name} has a mask, which would be ignored; pass {name}.filled()")
    if isinstance(array, np.ndarray | np.generic):
        return _NUMPY
    if is_a("torch", "Tensor"):
        from ckjit.arrays.libraries.pytorch import PYTORCH

        return PYTORCH
    if is_a("cupy", "ndarray"):
        from ckjit.arrays.libraries.cupy import CUPY

        return CUPY
    if is_a("jax.core", "Tracer"):
        raise ArgumentTypeError(
            f"{name} is being traced by JAX, so it has no memory; "
            "call ckjit outside jax.jit, jax.grad and jax.vmap"
        )
    if is_a("jax", "Array"):
        from ckjit.arrays.libraries.jax import JAX

        return JAX
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return _ANY_PRODUCER
    raise ArgumentTypeError(
        f"{name} is a {type(array).__name__}; give a ckjit.Tensor, a NumPy array "
        "or an array that supports DLPack"
    )
