"""What a code object uses of the chip, and its instructions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from ckjit.errors import CacheError
from ckjit.jit.scratch import ScratchFolder
from ckjit.storage.entry import Entry
from ckjit.targets import find_target

# The head of the ELF note that holds AMD's metadata, with that note's size.
_AMD_NOTE = re.compile(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", re.DOTALL)
_LLVM_VERSIONS = range(30, 16, -1)


class Resources(NamedTuple):
    """Of a thread, but for shared memory. On the cpu none is known."""

    registers: int | None = None
    scalar_registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None


def resources(entry: Entry) -> Resources:
    platform = find_target(entry.arch).platform
    if platform == "hip" and (note := _AMD_NOTE.search(entry.code)):
        import msgpack

        metadata = msgpack.unpackb(entry.code[note.end() :][: int.from_bytes(note[1], "little")])
        (it,) = (each for each in metadata["amdhsa.kernels"] if each[".name"] == entry.symbol)
        spills = it.get(".vgpr_spill_count", 0) + it.get(".sgpr_spill_count", 0)
        shared = it[".group_segment_fixed_size"]
        return Resources(it[".vgpr_count"], it[".sgpr_count"], shared, 4 * spills)
    if platform != "cuda":
        return Resources()
    log = entry.log.partition(f"entry function '{entry.symbol}'")[2].partition("entry function")[0]

    def reported(what: str) -> int:
        return int(found[1]) if (found := re.search(rf"([0-9]+) {what}", log)) else 0

    # A built-in kernel's shared memory is dynamic there, so the compiler does not report it.
    dynamic = int(entry.parameters.get("SHARED_BYTES", 0)) if entry.op != "template" else 0
    shared = reported("bytes smem") + dynamic
    return Resources(reported("registers"), None, shared, reported("bytes spill stores"))


def disassembly(entry: Entry) -> str:
    llvm = ["llvm-objdump", *(f"llvm-objdump-{each}" for each in _LLVM_VERSIONS)]
    tools, options, advice = {
        "hip": (llvm, ["-d", f"--mcpu={entry.arch}"], "install LLVM, or set ROCM_PATH"),
        "cuda": (["nvdisasm"], ["-c"], "pip install nvidia-cuda-nvdisasm"),
        "cpu": (["objdump", "llvm-objdump"], ["-d"], "install binutils"),
    }[find_target(entry.arch).platform]
    failure = f"{tools[0]} was not found"
    with ScratchFolder() as folder:
        (folder / "kernel").write_bytes(entry.code)
        # The first may predate the chip.
        for program in filter(None, (shutil.which(tool, path=_tool_path()) for tool in tools)):
            command = [program, *options, "kernel"]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            # The status is lost where SIGCHLD is ignored.
            if ended.returncode == 0 and ".text" in ended.stdout and not _failed(ended.stderr):
                return ended.stdout
            failure = f"{program} failed: {ended.stderr.strip()[:500]}"
    raise CacheError(f"cannot disassemble {entry.id}: {failure}; {advice}")


def _failed(log: str) -> bool:
    return bool(re.search("error|fatal|LLVM ERROR|not a recognized", log))


def _tool_path() -> str:
    rocm, cuda = os.environ.get("ROCM_PATH") or "/opt/rocm", os.environ.get("CUDA_HOME")
    folders = [f"{rocm}/llvm/bin", *os.get_exec_path(), f"{cuda or '/usr/local/cuda'}/bin"]
    folders += [str(it) for root in sys.path if root for it in Path(root).glob("nvidia/*/bin")]
    return os.pathsep.join(folders)
