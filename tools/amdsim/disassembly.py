"""Instructions, as llvm-objdump prints them."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

LINE = re.compile(r"^\s+(\S.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+)", re.MULTILINE)
ENCODING_SUFFIX = re.compile(r"(_e32|_e64|_sdwa|_dpp)+$")


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    size: int
    text: str

    @property
    def opcode(self) -> str:
        """The mnemonic without its encoding suffix."""
        return opcode_of(self.text)

    @property
    def next_address(self) -> int:
        return self.address + self.size

    @property
    def branch_target(self) -> int | None:
        if not self.text.startswith(("s_branch", "s_cbranch")):
            return None
        words = int(self.text.split()[1], 0) & 0xFFFF
        signed_words = (words ^ 0x8000) - 0x8000
        return self.next_address + 4 * signed_words

    def __str__(self) -> str:
        return f"`{self.text}` at {self.address:#x}"


def opcode_of(text: str) -> str:
    return ENCODING_SUFFIX.sub("", text.partition(" ")[0])


def find_objdump() -> str | None:
    for name in (os.environ.get("AMDSIM_OBJDUMP"), "llvm-objdump-22", "llvm-objdump"):
        if name and (path := shutil.which(name)):
            return path
    return None


def disassemble(image: bytes, arch: str) -> list[Instruction]:
    objdump = find_objdump()
    if objdump is None:
        raise FileNotFoundError("amdsim needs llvm-objdump: install LLVM 22 or set AMDSIM_OBJDUMP")
    command = [objdump, "--disassemble", "--disassemble-zeroes", f"--mcpu={arch}", "-"]
    result = subprocess.run(command, input=image, capture_output=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{objdump} cannot read {arch} code: {result.stderr.decode()}")
    return [
        Instruction(int(address, 16), 4 * len(words.split()), text)
        for text, address, words in LINE.findall(result.stdout.decode())
    ]
