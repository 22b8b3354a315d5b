"""What a wave finds in its registers and in its argument segment when it starts."""

import struct

import numpy as np

from amdsim.code_object import Kernel
from amdsim.isa.addressing import ADD_THREAD_ID
from amdsim.memory import poisoned
from amdsim.waves import EXEC, SCC, TTMP, Dim3, Waves

WORKGROUP_ID_X_BIT = 7
PACKET = struct.Struct("<HH3H2x3III32x")


def argument_segment(
    kernel: Kernel, explicit: bytes, grid: Dim3, block: Dim3, dynamic_lds: int
) -> bytes:
    """Copies each explicit argument from its offset and fills in the hidden ones."""
    hidden = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": dynamic_lds}
    for axis, blocks, threads in zip("xyz", grid, block, strict=True):
        hidden[f"hidden_block_count_{axis}"] = blocks
        hidden[f"hidden_group_size_{axis}"] = threads
    segment = bytearray(poisoned(kernel.kernarg_bytes).tobytes())
    for argument in kernel.arguments:
        place = slice(argument.offset, argument.offset + argument.size)
        if argument.hidden:
            segment[place] = hidden.get(argument.kind, 0).to_bytes(argument.size, "little")
        else:
            segment[place] = explicit[place]
    return bytes(segment)


def dispatch_packet(kernel: Kernel, grid: Dim3, block: Dim3, lds_bytes: int) -> bytes:
    threads = [blocks * size for blocks, size in zip(grid, block, strict=True)]
    return PACKET.pack(0, 3, *block, *threads, kernel.scratch_bytes, lds_bytes)


def initialise(waves: Waves) -> None:
    waves.scalars[:, SCC] = 0
    _set_user_registers(waves)
    _set_block_ids(waves)
    _set_thread_ids(waves)


def _set_user_registers(waves: Waves) -> None:
    dispatch = waves.dispatch
    # In the order of the descriptor's property bits, each with its number of registers.
    offered = [
        (ADD_THREAD_ID << 96, 4),  # a buffer descriptor for scratch
        (dispatch.packet_address, 2),
        (0, 2),  # the queue
        (dispatch.kernarg_address, 2),
        (0, 2),  # the dispatch id
        (0, 2),  # the base of flat scratch
        (waves.scratch_bytes, 1),
    ]
    contents = b"".join(
        value.to_bytes(4 * registers, "little")
        for bit, (value, registers) in enumerate(offered)
        if dispatch.kernel.properties >> bit & 1
    )
    waves.scalar_bytes[:, : len(contents)] = np.frombuffer(contents, np.uint8)


def _set_block_ids(waves: Waves) -> None:
    kernel = waves.dispatch.kernel
    z, y, x = np.unravel_index(waves.blocks.repeat(waves.per_block), waves.dispatch.grid[::-1])
    if kernel.code_object.architecture.generation >= 12:
        waves.scalars[:, TTMP + 7] = z << 16 | y
        waves.scalars[:, TTMP + 8] = np.arange(waves.count) % waves.per_block << 25
        waves.scalars[:, TTMP + 9] = x
        return
    register = kernel.resources >> 1 & 31
    for bit, ids in enumerate((x, y, z), WORKGROUP_ID_X_BIT):
        if kernel.resources >> bit & 1:
            waves.scalars[:, register] = ids
            register += 1
    if kernel.resources & 1:
        waves.scalars[:, register] = 0  # the wave's offset into scratch


def _set_thread_ids(waves: Waves) -> None:
    size_x, size_y, size_z = waves.dispatch.block
    kernel = waves.dispatch.kernel
    threads = waves.wave_numbers % waves.per_block * waves.width + np.arange(waves.width)
    waves.write_mask(EXEC, threads < size_x * size_y * size_z)
    ids = [threads % size_x, threads // size_x % size_y, threads // (size_x * size_y)]
    ids = ids[: (kernel.resources >> 11 & 3) + 1]
    if kernel.code_object.architecture.generation == 10:
        waves.files["v"][: len(ids)] = ids
    else:
        waves.files["v"][0] = sum(values << 10 * axis for axis, values in enumerate(ids))
