"""A code object's kernels: their metadata, descriptors and instructions."""

import struct
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgpack

from amdsim.cards import ARCHITECTURES, Architecture
from amdsim.disassembly import Instruction, disassemble
from amdsim.elf import Elf

NT_AMDGPU_METADATA = 32
DESCRIPTOR = struct.Struct("<16xq28xIH")
FEATURE_SHIFTS = {"xnack": 8, "sramecc": 10}
FEATURE_SIGNS = {2: "-", 3: "+"}  # 0 is unsupported and 1 is either


@dataclass(frozen=True)
class Argument:
    offset: int
    size: int
    kind: str

    @property
    def hidden(self) -> bool:
        return self.kind.startswith("hidden_")


@dataclass(frozen=True, eq=False)
class Kernel:
    code_object: "CodeObject" = field(repr=False)
    name: str
    vgprs: int  # includes the AGPRs where both share one file
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    lds_bytes: int
    scratch_bytes: int
    wave_size: int
    max_block_size: int
    arguments: tuple[Argument, ...]
    kernarg_bytes: int
    dynamic_stack: bool
    entry: int
    code_bytes: int
    resources: int  # the descriptor's COMPUTE_PGM_RSRC2
    properties: int  # the descriptor's KERNEL_CODE_PROPERTIES

    @property
    def explicit_arguments(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.hidden]

    @property
    def explicit_bytes(self) -> int:
        return max((each.offset + each.size for each in self.explicit_arguments), default=0)

    @property
    def instructions(self) -> list[Instruction]:
        span = range(self.entry, self.entry + self.code_bytes)
        return [each for each in self.code_object.instructions.values() if each.address in span]


class CodeObject:
    """Raises ValueError for an image that is not a code object."""

    def __init__(self, image: bytes) -> None:
        self.elf = Elf(image)
        metadata = msgpack.unpackb(self.elf.note(NT_AMDGPU_METADATA))
        self.arch: str = metadata["amdhsa.target"].partition("--")[2].partition(":")[0]
        loaded = self.elf.loaded_at(0)
        kernels = [self._read_kernel(entry, loaded) for entry in metadata["amdhsa.kernels"]]
        self.kernels = {kernel.name: kernel for kernel in kernels}

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.arch]

    @property
    def required_features(self) -> list[str]:
        """Such as `xnack+`. A feature that the code does not depend on is left out."""
        settings = {name: self.elf.flags >> shift & 3 for name, shift in FEATURE_SHIFTS.items()}
        return [name + FEATURE_SIGNS[bits] for name, bits in settings.items() if bits > 1]

    @cached_property
    def instructions(self) -> dict[int, Instruction]:
        """Every function's instructions, by address."""
        return {each.address: each for each in disassemble(self.elf.image, self.arch)}

    def _read_kernel(self, entry: dict[str, Any], loaded: bytearray) -> Kernel:
        symbols = {symbol.name: symbol for symbol in self.elf.symbols}
        descriptor = symbols[entry[".symbol"]].address
        entry_offset, resources, properties = DESCRIPTOR.unpack_from(loaded, descriptor)
        arguments = tuple(
            Argument(argument[".offset"], argument[".size"], argument[".value_kind"])
            for argument in entry.get(".args", ())
        )
        return Kernel(
            code_object=self,
            name=entry[".name"],
            vgprs=entry[".vgpr_count"],
            agprs=entry.get(".agpr_count", 0),
            sgprs=entry[".sgpr_count"],
            vgpr_spills=entry.get(".vgpr_spill_count", 0),
            sgpr_spills=entry.get(".sgpr_spill_count", 0),
            lds_bytes=entry[".group_segment_fixed_size"],
            scratch_bytes=entry[".private_segment_fixed_size"],
            wave_size=entry[".wavefront_size"],
            max_block_size=entry[".max_flat_workgroup_size"],
            arguments=arguments,
            kernarg_bytes=entry[".kernarg_segment_size"],
            dynamic_stack=entry.get(".uses_dynamic_stack", False),
            entry=descriptor + entry_offset,
            code_bytes=symbols[entry[".name"]].size,
            resources=resources,
            properties=properties,
        )
