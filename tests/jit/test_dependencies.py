"""Every file that a compiler reads is in the key, however it was found."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ckjit
from ckjit.jit import compilers
from ckjit.support.memos import forget_choices
from ckjit.targets import find_target
from tests.support import require_compiler

KERNEL = "\n__global__ void set(int* out) { *out = VALUE; }"
# The text, the flags, and the header that holds the value.
WAYS = {
    "working folder": ('#include "v.h"', [], "v.h"),
    "-I": ('#include "v.h"', ["-Iinc"], "inc/v.h"),
    "-I apart": ("#include <v.h>", ["-I", "inc"], "inc/v.h"),
    "-isystem": ("#include <v.h>", ["-isystem", "inc"], "inc/v.h"),
    "-iquote": ('#include "v.h"', ["-iquoteinc"], "inc/v.h"),
    "-Wp": ("#include <v.h>", ["-Wp,-I,inc"], "inc/v.h"),
    "long form": ("#include <v.h>", ["--include-directory=inc"], "inc/v.h"),
    "-include": ("", ["-include", "v.h", "-Iinc"], "inc/v.h"),
    "file of flags": ("#include <v.h>", ["@flags"], "inc/v.h"),
    "nested": ("#include <outer.h>", ["-Iinc"], "inc/deep/v.h"),
    "macro": ('#define A "v.h"\n#define B A\n#include B', [], "v.h"),
    "macro of a flag": ("#include NAME", ["-DNAME=<v.h>", "-Iinc"], "inc/v.h"),
    "odd spelling": (' # /* a */ inc\\\nlude"v.h"', [], "v.h"),
    "CPATH": ("#include <v.h>", [], "listed/v.h"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPATH", "listed")
    write("flags", "-O1\n-I inc\n")
    write("inc/outer.h", '#include "deep/v.h"')


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text + "\n")


def kernel(text, flags=(), **parameters):
    return ckjit.Template(text + KERNEL, flags=flags).specialize(**parameters)


def value_of(kernel):
    kernel.launch(1, 1, out := np.zeros(1, np.int32))
    return out[0]


@pytest.mark.parametrize("way", WAYS)
def test_f2_an_edited_header_is_a_miss(way):
    text, flags, header = WAYS[way]
    for value in (1, 2):
        write(header, f"#define VALUE {value}")
        assert value_of(kernel(text, flags)) == value
    Path(header).unlink()
    assert kernel(text, flags).hash(find_target("cpu")) not in {
        each.hash for each in ckjit.cache.entries(arch="cpu", op="template")
    }


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_f2_with_the_run_time_compilers_too(arch):
    require_compiler(arch)
    write("inc/common/types.h", "#error not ckjit's")
    write("common/prelude.h", "#error not ckjit's")
    codes = set()
    for value in (1, 2):
        write("inc/v.h", f"#define VALUE {value}")
        codes.add(kernel("#include <v.h>", [f"-I{Path.cwd()}/inc"]).compile(arch).code)
    assert len(codes) == 2


def test_f2_a_header_named_by_a_parameter_or_in_an_expression():
    x = np.ones((1, 4), np.float32)
    for value in (1, 2):
        write("v.h", f"#define VALUE {value}")
        assert value_of(kernel("#include HEADER", HEADER='"v.h"')) == value
        write("number.h", str(value))
        forget_choices()
        assert ckjit.rmsnorm(x, epilogue='0 * y +\n#include "number.h"')[0, 0] == value


def test_f2_a_library_that_is_linked():
    for value in (1, 2):
        write("value.cpp", f"int value() {{ return {value}; }}")
        subprocess.run(["c++", "-c", "-fPIC", "value.cpp"], check=True)
        assert value_of(kernel("int value();", ["value.o"], VALUE="value()")) == value


def test_f2_a_header_that_appears_earlier_in_the_search():
    write("inc/v.h", "#define VALUE 1")
    assert value_of(kernel('#include "v.h"', ["-Iinc"])) == 1
    write("v.h", "#define VALUE 2")
    assert value_of(kernel('#include "v.h"', ["-Iinc"])) == 2


def test_f2_the_working_folder_cannot_stand_in_for_ckjits_headers():
    write("common/prelude.h", "#error not ckjit's")
    assert value_of(kernel("// Beside a stranger.", VALUE=5)) == 5


def test_f2_an_include_that_cannot_be_followed_is_never_cached(caplog, monkeypatch):
    text = "#define QUOTED(name) #name\n#include QUOTED(v.h)"
    for value in (1, 2):
        write("v.h", f"#define VALUE {value}")
        assert value_of(kernel(text)) == value
    assert "cannot tell which file `#include QUOTED(v.h)` means" in caplog.text
    with pytest.raises(ckjit.CompileError, match="cannot be cached"):
        ckjit.warm({"template": [{"source": text + KERNEL}]}, "cpu")
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    with pytest.raises(ckjit.CacheMiss, match="cannot be cached"):
        kernel(text).compile("cpu")


def test_f2_a_header_that_changes_before_the_compile_is_not_stored_under_the_old_key():
    class Late(ThreadPoolExecutor):
        def submit(self, function, argument):
            write("v.h", f"#define VALUE {len(argument)}")
            return super().submit(function, argument)

    manifest = {"template": [{"source": '#include "v.h"' + KERNEL}]}
    write("v.h", "#define VALUE 0")
    with Late() as executor, pytest.raises(ckjit.CompileError, match="has changed meanwhile"):
        ckjit.warm(manifest, "cpu", executor=executor)


def test_f2_options_from_the_environment_make_another_compiler(monkeypatch):
    require_compiler("gfx942")
    before = compilers._find_hiprtc().build
    monkeypatch.setenv("HIPRTC_COMPILE_OPTIONS_APPEND", "-ffast-math")
    assert compilers._find_hiprtc().build != before


def test_a_kernel_compiles_once_its_missing_header_is_there():
    waiting = kernel('#include "late.h"')
    with pytest.raises(ckjit.CompileError, match=r"late\.h"):
        waiting.compile("cpu")
    write("late.h", "#define VALUE 4")
    assert value_of(waiting) == 4


def test_the_same_headers_in_another_working_folder_are_a_hit(monkeypatch):
    write("inc/deep/v.h", "#define VALUE 3")
    before = kernel("#include <outer.h>", ["-Iinc"]).hash(find_target("cpu"))
    shutil.copytree("inc", "moved/inc")
    monkeypatch.chdir("moved")
    assert kernel("#include <outer.h>", ["-Iinc"]).hash(find_target("cpu")) == before
