"""A write to a record may fail part-way, and neither the program nor the record is lost."""

import json

import numpy as np
import pytest

import ckjit
from tests.support import run_script

LINE = json.dumps(
    {"format": "ckjit-call", "version": 1, "operation": "reduce", "dtype": "fp32", "shape": [8]}
)


def operations_in(path):
    return {each.op for each in ckjit.warm(path, "gfx942", dry_run=True).kernels}


@pytest.mark.parametrize("length", [1, 9, 23, 60])
@pytest.mark.parametrize("text", ["{torn}\n{line}\n", "{line}\n{torn}", "{torn}{line}\r\n"])
def test_f3_the_sound_lines_are_used(tmp_path, caplog, text, length):
    (path := tmp_path / "calls").write_text(text.format(torn=LINE[:length], line=LINE))
    assert operations_in(path) == {"reduce"}
    assert "passing over line" in caplog.text
    with ckjit.record(path):
        ckjit.rmsnorm(np.ones((2, 8), np.float32))
    assert operations_in(path) == {"reduce", "rmsnorm"}


def test_f3_a_record_with_no_sound_line_is_an_error(tmp_path):
    (path := tmp_path / "calls").write_text(LINE[:40])
    with pytest.raises(ckjit.Error, match=r"line 1: .* no other line is"):
        operations_in(path)


def test_f3_a_failed_write_does_not_fail_the_program(tmp_path):
    script = f"""
    import resource, numpy, ckjit
    x, (_, most) = numpy.ones((2, 8), "f4"), resource.getrlimit(resource.RLIMIT_FSIZE)
    ckjit.reduce(x)
    with ckjit.record({str(path := tmp_path / "calls")!r}):
        resource.setrlimit(resource.RLIMIT_FSIZE, (30, most))
        print(ckjit.reduce(x))
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        ckjit.rmsnorm(x)
    """
    ended = run_script(script)
    assert (ended.stdout, ended.stderr.count("File too large")) == ("16.0\n", 1)
    assert operations_in(path) == {"rmsnorm"}


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/dev/stdout", "a pipe"), ("/", "a folder"), ("/dev/null/a", "cannot record")],
)
def test_f3_nor_does_a_record_that_cannot_be_opened(path, cause):
    script = "import ckjit, numpy; print(ckjit.reduce(numpy.ones(5, 'f4')))"
    ended = run_script(script, CKJIT_RECORD=path)
    assert ended.stdout == "5.0\n"
    assert cause in ended.stderr
