"""The shell commands in the docs, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.availability import unavailable
from tests.support import ROOT, python_command, require_compiler

PROGRAM = "import ckjit; x = ckjit.tensor([1.0, 2.0]); print(x.device, ckjit.reduce(x).numpy())"


@pytest.fixture
def run_page(tmp_path, empty_cache):
    """Runs a page's first block of commands, in a folder that has the files they name."""
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    for name in ("script.py", "serve.py"):
        (tmp_path / name).write_text(PROGRAM)
    (programs := tmp_path / "bin").mkdir()
    for name, command in {"python": sys.executable, "ckjit": "python -m ckjit"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)

    def run(name, **variables):
        block = re.search(r"\n\n((?:    \S.*\n+)+)", (ROOT / "docs" / name).read_text())[1]
        environment = python_command(PATH=f"{programs}:{os.environ['PATH']}", **variables)["env"]
        commands = block.replace("/opt/", f"{tmp_path}/")
        ended = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.splitlines()

    return run


def test_f10_the_simulators_command_runs_on_the_card(run_page):
    if "AMDSIM_CARDS" not in os.environ:
        unavailable("the simulated cards need ROCM_PATH and llvm-objdump")
    real = next(Path(os.environ["ROCM_PATH"], "lib").glob("libhiprtc.so*")).resolve().parent.parent
    unset = {"CKJIT_DEVICE": None, "AMDSIM_CARDS": None}
    assert run_page("simulator.md", ROCM_PATH=real, **unset) == ["hip:0 3.0"]


def test_f10_a_deployment_from_record_to_frozen_server(run_page):
    for arch in ("gfx942", "sm_90"):
        require_compiler(arch)
    printed = run_page("deployment.md")
    assert printed[0] == printed[-1] == "cpu 3.0"
