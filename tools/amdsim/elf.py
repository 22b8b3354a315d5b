"""As much of ELF as an AMD code object needs."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")
MAGIC = b"\x7fELF\x02\x01"
EM_AMDGPU = 224
ET_DYN = 3
SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 4, 7, 8, 11
SHF_ALLOC = 2
R_AMDGPU_ABS64, R_AMDGPU_RELATIVE64 = 3, 13


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


def _section_table(read: Callable[[int, int], bytes]) -> tuple[list[Section], int]:
    """The sections, and the offset at which their table ends."""
    if read(0, len(MAGIC)) != MAGIC:
        raise ValueError("the image is not a 64-bit ELF file")
    header = HEADER.unpack(read(0, HEADER.size))
    if header[1:3] != (ET_DYN, EM_AMDGPU):
        raise ValueError("the image is not a linked AMD GPU code object")
    offset, length = header[6], header[12] * SECTION.size
    table = read(offset, length)
    if len(table) != length:
        raise ValueError("the image is cut short")
    return [Section(*fields) for fields in SECTION.iter_unpack(table)], offset + length


def image_size(read: Callable[[int, int], bytes]) -> int:
    """The length of an image known only by `read(offset, size)`, as HIP is given it."""
    sections, table_end = _section_table(read)
    ends = [section.offset + section.size for section in sections if section.kind != SHT_NOBITS]
    return max([table_end, *ends])


class Elf:
    def __init__(self, image: bytes) -> None:
        self.image = image
        self.sections, _ = _section_table(lambda offset, size: image[offset : offset + size])
        self.flags: int = HEADER.unpack_from(image)[7]
        self.symbols = list(self._read_symbols())

    def note(self, wanted_kind: int) -> bytes:
        for section in self._sections_of(SHT_NOTE):
            data, position = self._contents(section), 0
            while position < len(data):
                name_size, size, kind = struct.unpack_from("<III", data, position)
                position += 12 + round_up(name_size, 4)
                if kind == wanted_kind:
                    return data[position : position + size]
                position += round_up(size, 4)
        raise ValueError(f"the image has no note of type {wanted_kind}")

    def loaded_at(self, base: int) -> bytearray:
        """The image as it lies in device memory."""
        loaded = [section for section in self.sections if section.flags & SHF_ALLOC]
        memory = bytearray(max(section.address + section.size for section in loaded))
        for section in loaded:
            if section.kind != SHT_NOBITS:
                memory[section.address : section.address + section.size] = self._contents(section)
        for section in self._sections_of(SHT_RELA):
            for place, kind, symbol, addend in RELOCATION.iter_unpack(self._contents(section)):
                if kind not in (R_AMDGPU_ABS64, R_AMDGPU_RELATIVE64):
                    raise ValueError(f"the image has a relocation of unknown type {kind}")
                struct.pack_into("<Q", memory, place, base + self.symbols[symbol].address + addend)
        return memory

    def _sections_of(self, kind: int) -> list[Section]:
        return [section for section in self.sections if section.kind == kind]

    def _contents(self, section: Section) -> bytes:
        return self.image[section.offset : section.offset + section.size]

    def _read_symbols(self) -> Iterator[Symbol]:
        for section in self._sections_of(SHT_DYNSYM):
            names = self._contents(self.sections[section.link])
            for start, _, _, _, address, size in SYMBOL.iter_unpack(self._contents(section)):
                yield Symbol(names[start : names.index(0, start)].decode(), address, size)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
