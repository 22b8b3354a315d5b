"""The fast path of Kernel.launch, for arguments of the same types and any shapes and values."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from ckjit.arrays.call import Call
from ckjit.arrays.libraries import fast_library_of
from ckjit.arrays.libraries.library import FastLibrary
from ckjit.jit.arguments import check_geometry, checked_value
from ckjit.jit.fast_paths import CallPath, PathWriter
from ckjit.jit.signature import Parameter
from ckjit.runtime.device import Device, Start
from ckjit.storage.entry import Entry


def make_fast_launch(
    entry: Entry, call: Call, arguments: Sequence[Any], otherwise: CallPath
) -> CallPath:
    """`arguments` are those of a launch that has just run."""
    library = cast(FastLibrary, fast_library_of(list(call.arrays.values())))
    device, launcher = call.device, call.device.launchers[entry.hash, Start.IN_TURN]
    parameters = list(map(Parameter._make, entry.arguments))
    pointers = [at for at, parameter in enumerate(parameters) if parameter.passing != "v"]
    arrays = {at: arguments[at] for at in pointers if arguments[at] is not None}
    written = [at for at in arrays if parameters[at].passing == "w"]
    names = [f"array{at}" if at in arrays else f"value{at}" for at in range(len(arguments))]
    writer = PathWriter(["kernel, grid, block, shared_bytes, stream", *names], library, device)
    writer.guard(arrays, library.text.kind, written)

    def packed(at: int, parameter: Parameter) -> str:
        if parameter.passing != "v":
            return f"address{at}" if at in arrays else "0"
        if not parameter.code.endswith("s"):
            return f"value{at}"
        return f"{writer.constant(checked_value)}('', value{at}, {writer.constant(parameter)})"

    values = "".join(f"{packed(*each)}, " for each in enumerate(parameters))
    geometry = f"{writer.constant(_geometry)}(grid, block, shared_bytes, device)"
    misfits = writer.constant((struct.error, OverflowError, TypeError, ValueError))
    launch = f"if sizes: {writer.constant(launcher)}(*sizes, handle, ({values}))"
    writer.lines += ["try:", f"    sizes = {geometry}", f"    {launch}"]
    writer.lines.append(f"except {misfits}: sizes = None")
    writer.pass_on_if("not sizes")
    return writer.finish("fast_launch", written, 1, "None", otherwise)


def _geometry(grid: Any, block: Any, shared_bytes: Any, device: Device) -> Any:
    grid = grid if type(grid) in (tuple, list) else (grid,)
    block = block if type(block) in (tuple, list) else (block,)
    return _checked_geometry(device, len(grid), shared_bytes, *grid, *block)


@lru_cache(maxsize=4096, typed=True)
def _checked_geometry(device: Device, rank: int, shared_bytes: Any, *sizes: Any) -> Any:
    """Returns None for an empty grid, and for sizes that may change, as PyTorch's scalars do."""
    geometry = check_geometry(sizes[:rank], sizes[rank:], shared_bytes, device.target)
    is_constant = all(isinstance(size, int | np.integer) for size in sizes)
    return geometry if is_constant and 0 not in geometry[0] else None
