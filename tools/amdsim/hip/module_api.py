"""Loading code objects and launching their kernels."""

import ctypes
import math
from dataclasses import dataclass, field

from amdsim import faults, launch
from amdsim.code_object import CodeObject, Kernel
from amdsim.elf import image_size
from amdsim.hip import captures, state
from amdsim.hip.device_api import MAX_BLOCK_SIZE, MAX_GRID
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.exports import Pointer, Unsigned, export, host_address, load, load_bytes, store
from amdsim.history import HISTORY
from amdsim.waves import Dim3

BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 3
FAULT_CODES: dict[type[faults.Fault], Code] = {
    faults.IllegalAddress: Code.hipErrorIllegalAddress,
    faults.Hang: Code.hipErrorLaunchTimeOut,
}


@dataclass(eq=False)
class Module(state.Resource):
    loaded: launch.Module
    functions: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class Function(state.Resource):
    loaded: launch.Module
    kernel: Kernel


@export
def hipModuleLoadData(module: Pointer, image: Pointer) -> None:
    device = state.current_device()
    host_address(image)
    try:
        size = image_size(lambda offset, length: load_bytes(image + offset, length))
        code_object = CodeObject(load_bytes(image, size))
    except ValueError as error:
        raise HipError(Code.hipErrorInvalidImage, str(error)) from None
    target_id = device.card.architecture.target_id
    needed = [code_object.arch, *code_object.required_features]
    require(
        set(needed) <= set(target_id.split(":")),
        f"the code object is for {':'.join(needed)} and device {device.ordinal} is {target_id}",
        Code.hipErrorNoBinaryForGpu,
    )
    store(module, state.register(Module(device, launch.Module(code_object, device.memory))))


@export
def hipModuleGetFunction(function: Pointer, module: Pointer, name: Pointer) -> None:
    text = ctypes.string_at(host_address(name)).decode(errors="replace")
    require(text, "the name is empty")
    owner = state.look_up(module, Module)
    kernels = owner.loaded.code_object.kernels
    require(text in kernels, f"no kernel {text} among {list(kernels)}", Code.hipErrorNotFound)
    state.require_same("module", owner.device, state.current_device(), Code.hipErrorInvalidDevice)
    if text not in owner.functions:
        owner.functions[text] = state.register(Function(owner.device, owner.loaded, kernels[text]))
    store(function, owner.functions[text])


@export
def hipModuleUnload(module: Pointer) -> None:
    code = Code.hipErrorNotFound if module else Code.hipErrorInvalidHandle
    owner = state.look_up(module, Module, code)
    for handle in [module, *owner.functions.values()]:
        state.forget(handle)
    owner.loaded.unload()


def _check_geometry(kernel: Kernel, grid: Dim3, block: Dim3, dynamic_lds: int) -> None:
    configuration = Code.hipErrorInvalidConfiguration
    for axis, blocks, threads, most in zip("xyz", grid, block, MAX_GRID, strict=True):
        require(1 <= blocks <= most, f"grid.{axis} is {blocks}, outside 1 to {most}")
        require(threads > 0, f"block.{axis} is 0")
        too_many = f"grid.{axis} x block.{axis} is {blocks * threads}, not below 2^32"
        require(blocks * threads < 1 << 32, too_many, configuration)
    size = math.prod(block)
    require(size <= MAX_BLOCK_SIZE, f"a block of {size} threads exceeds {MAX_BLOCK_SIZE}")
    require(
        size <= kernel.max_block_size,
        f"a block of {size} threads exceeds {kernel.name}'s launch bound, {kernel.max_block_size}",
        Code.hipErrorLaunchFailure,
    )
    lds, limit = kernel.lds_bytes + dynamic_lds, kernel.code_object.architecture.lds_bytes
    require(lds <= limit, f"{kernel.name} needs {lds} bytes of LDS and a block has {limit}")


def _read_arguments(kernel: Kernel, parameters: int, extra: int) -> bytes:
    require(not (parameters and extra), "both kernelParams and extra are given")
    needed = kernel.explicit_bytes
    if needed == 0:
        return b""
    require(parameters or extra, f"{kernel.name} takes arguments and none are given")
    if parameters:
        packed = bytearray(needed)
        for place, argument in enumerate(kernel.explicit_arguments):
            value = load_bytes(load(parameters + 8 * place), argument.size)
            packed[argument.offset : argument.offset + argument.size] = value
        return bytes(packed)
    for place, marker in ((0, BUFFER_POINTER), (2, BUFFER_SIZE), (4, END)):
        require(load(extra + 8 * place) == marker, "extra must be {1, buffer, 2, &size, 3}")
    # The real runtime ignores the size, and reads past the end of a short buffer.
    given = load(load(extra + 24))
    require(given >= needed, f"{kernel.name} takes {needed} bytes of arguments, not {given}")
    return load_bytes(load(extra + 8), needed)


@export
def hipModuleLaunchKernel(
    function: Pointer,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    dynamic_lds: Unsigned,
    stream: Pointer,
    parameters: Pointer,
    extra: Pointer,
) -> None:
    device = state.stream_device(stream, Code.hipErrorInvalidValue)
    target = state.look_up(function, Function)
    state.require_same("function", target.device, device, Code.hipErrorInvalidDevice)
    state.require_same("stream", device, state.current_device(), Code.hipErrorInvalidHandle)
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    _check_geometry(target.kernel, grid, block, dynamic_lds)
    arguments = _read_arguments(target.kernel, parameters, extra)
    captures.submit(stream, lambda: _run(target, grid, block, arguments, dynamic_lds))


def _run(target: Function, grid: Dim3, block: Dim3, arguments: bytes, dynamic_lds: int) -> None:
    try:
        HISTORY.launch = target.loaded.launch(
            target.kernel.name, grid, block, arguments, dynamic_lds
        )
    except faults.Fault as fault:
        code = FAULT_CODES.get(type(fault), Code.hipErrorLaunchFailure)
        raise HipError(code, str(fault)) from None
    HISTORY.launches += 1
