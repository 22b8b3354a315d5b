"""Precompiled system headers, which spare each of the tests' compiles a third of its time or more.

As a script, this makes hiprtc's header for the request on its input.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

from ckjit.jit import rtc_worker
from ckjit.jit.compilers import RuntimeCompiler, flags_for
from ckjit.targets import LISTED_TARGETS, find_target

ROOT = Path(__file__).resolve().parent.parent


def gcc_command(folder, is_thorough):
    """Unless it is thorough, it builds one width of vector, and kernels of many threads at O1."""
    sources = "".join(path.read_text() for path in sorted(ROOT.glob("kernel_src/arch/cpu*.h")))
    (header := folder / "system.h").write_text("\n".join(re.findall(r"#include <.*>", sources)))
    flags = [it for it in flags_for(find_target("cpu")) if it not in ("-shared", "-s")]
    new = folder / f"{os.getpid()}.gch"  # Another run's compiler may have the old one mapped.
    subprocess.run(["g++", *flags, "-x", "c++-header", header, "-o", new], check=True)
    new.replace(f"{header}.gch")
    has_avx2 = {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split())
    command = ["g++", "-pipe", "-fno-use-linker-plugin", "-include", str(header)]
    quickly = [
        "sh",
        "-c",
        f'exec "$0" "$@" -O1 --param=vect-epilogues-nomask=0{" -DCKJIT_ONLY_AVX2" * has_avx2}',
    ]
    return shlex.join(command if is_thorough else quickly + command)


def use_with_hiprtc(monkeypatch, folder):
    """In this process alone, and only where a kernel has no flags of its own."""
    prepare = RuntimeCompiler._prepare
    usual = {tuple(flags_for(it)): it.name for it in LISTED_TARGETS if it.platform == "hip"}

    @cache
    def further_flags(compiler, flags):
        header = folder / f"{usual[flags]}-{compiler.build}.pch"
        request = json.loads(prepare(compiler, "\n", {}, list(flags), folder)[1])
        given = json.dumps(request | {"output": str(header)}).encode()
        command = [sys.executable, "-m", "tests.precompiled"]
        if not header.exists():  # Another worker may have made it.
            subprocess.run(command, input=given, capture_output=True, cwd=ROOT)
        # The header was made for relocatable code, which it does not depend on.
        options = ("-include-pch", str(header), "-fno-validate-pch") if header.exists() else ()
        return [word for option in options for word in ("-Xclang", option)]

    def prepared(compiler, source, headers, flags, scratch):
        further = further_flags(compiler, tuple(flags)) if tuple(flags) in usual else []
        return prepare(compiler, source, headers, flags + further, scratch)

    monkeypatch.setattr(RuntimeCompiler, "_prepare", prepared)


def make_hiprtc_header(request):
    """hiprtc hands back relocatable code as the compiler wrote it, whatever that is."""
    program = rtc_worker.Program("hiprtc", request["libraries"], "\n", {})
    own = ("-fgpu-rdc", "-Xclang", "-emit-pch", "-Xclang", "-fmodules-embed-all-files")
    program.compile([*request["flags"], *own])
    header = program.fetch("Bitcode")
    if header.startswith(b"CPCH"):
        (new := Path(f"{request['output']}.{os.getpid()}")).write_bytes(header)
        new.replace(request["output"])


if __name__ == "__main__":
    make_hiprtc_header(json.load(sys.stdin))
