"""The stand-in library and its command line, in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

import amdsim
import pytest

from tests.amdsim.harness import compile_file, hiprtc_module
from tests.availability import unavailable

RULES = Path(__file__).with_name("runtime_rules.py")
CHECKOUT = RULES.parents[2]


@pytest.fixture
def environment(tmp_path):
    hiprtc_module()

    def with_cards(*cards):
        try:
            return os.environ | amdsim.environment(tmp_path, cards)
        except FileNotFoundError as error:
            unavailable(str(error))

    return with_cards


def python(variables, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=variables, cwd=CHECKOUT, capture_output=True, text=True)


def test_the_runtimes_rules(environment):
    compile_file("runtime.hip", "gfx942")  # skips where a tool is missing
    variables = environment("gfx942", amdsim.Card("gfx1100", compute_units=7, memory=8 << 20))
    result = python(
        variables, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-q", RULES
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_no_card_means_no_device(environment):
    result = python(
        environment(), "-c", "from hip import hip; print(hip.hipGetDeviceCount()[0].name)"
    )
    assert result.stdout.strip() == "hipErrorNoDevice"


def test_the_command_line_runs_an_unmodified_script(environment):
    script = (
        "import sys; from hip import hip; "
        "print(hip.hipGetDeviceCount()[1], hip.hipGetDeviceProperties(1)[1].multiProcessorCount); "
        "sys.exit(5)"
    )
    cards = "--card", "gfx90a", "--card", "gfx950,cus=38,memory=1MiB"
    result = python(environment(), "-m", "amdsim", *cards, "--", sys.executable, "-c", script)
    assert (result.returncode, result.stdout.split()) == (5, ["2", "38"]), result.stderr


def test_a_destructor_may_free_memory_at_exit(environment):
    script = (
        "from hip import hip\n"
        "class Owner:\n"
        "    def __del__(self, free=hip.hipFree): print(int(free(self.pointer)[0]))\n"
        "owner = Owner(); owner.pointer = hip.hipMalloc(8)[1]"
    )
    result = python(environment("gfx942"), "-c", script)
    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, "0", "")


@pytest.mark.parametrize("text", ["gfx9999", "gfx942,cus=0", "gfx942,memory=lots", "gfx942,38"])
def test_a_bad_card_is_refused(text):
    with pytest.raises(ValueError, match=r"cannot simulate|bad card option"):
        amdsim.Card.parse(text)


def test_a_real_rocm_is_never_overwritten(environment, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libhiprtc.so").touch()
    with pytest.raises(ValueError, match="holds a real ROCm"):
        environment("gfx942")


def test_a_folder_can_be_reused_from_within_the_simulator(environment, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", environment("gfx942")["ROCM_PATH"])
    script = "from hip import hip; print(hip.hipGetDeviceCount()[1])"
    assert python(environment("gfx90a", "gfx1201"), "-c", script).stdout.strip() == "2"
