"""Users' text stays text in what ckjit prints, and a message names its cause."""

import tomllib

import numpy as np
import pytest

import ckjit
from tests.support import unseen_source

ESCAPES = "\x1b[2J\x9b\u202e\r"


def assert_shown_as_text(message):
    assert r"\x1b[2J\x9b\u202e\r" in message
    assert set(ESCAPES[:1] + ESCAPES[-3:]).isdisjoint(message)


def test_f9_a_path_in_a_warning_or_an_error(tmp_path, monkeypatch, caplog):
    (file := tmp_path / ESCAPES).touch()
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(file))
    ckjit.Template(unseen_source()).specialize().compile("cpu")
    assert_shown_as_text(caplog.messages[-1])
    with pytest.raises(ckjit.Error) as raised:
        ckjit.Template.from_file(file / "kernel.hip")
    assert_shown_as_text(str(raised.value))


def test_f9_the_entry_of_a_miss_is_printable_and_whole(monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    source = unseen_source(f"/* {'long' * 9000}{ESCAPES} */")
    with pytest.raises(ckjit.CacheMiss) as raised:
        ckjit.Template(source).specialize().compile("cpu")
    message, _, entry = str(raised.value).partition("\n\n")
    assert (message + entry).replace("\n", "").isprintable()
    assert tomllib.loads(entry)["template"][0]["source"] == source


def test_f9_a_version_in_quotes():
    with pytest.raises(ckjit.Error, match="'1', which is not an integer; write 1, without quotes"):
        ckjit.warm({"version": "1"})


def test_f9_a_record_that_is_no_file():
    with (
        pytest.raises(ckjit.Error, match="a pipe, a terminal or a device"),
        ckjit.record("/dev/zero"),
    ):
        pass


@pytest.mark.parametrize("space", ["\u00a0", "\u2009", "\u3000", " \u200b"])
def test_f9_a_space_that_only_looks_like_one(space):
    def hashes(space):
        expression = f"y{space}*{space}2"
        manifest = {
            "rmsnorm": [{"dtype": "fp32", "shape": [2, 8], "epilogue": expression}],
            "template": [{"source": "__global__ void k() { E; }", "parameters": {"E": expression}}],
        }
        return [each.hash for each in ckjit.warm(manifest, "cpu", dry_run=True).kernels]

    assert hashes(space) == hashes(" ")
    x = np.ones((2, 8), np.float32)
    assert ckjit.rmsnorm(x, epilogue=f"y{space}*{space}2").round().max() == 2
