"""What a real ROCm does to its users, on made-up folders and on the simulated card."""

import json
import subprocess

import pytest
from amdsim.hip import EXPORTS, state
from amdsim.hip.errors import Code, HipError
from amdsim.hip.exports import Export
from amdsim.hip.stream_api import Event

import ckjit
from ckjit.cli import diagnosis
from ckjit.jit import compilers
from ckjit.runtime import libraries
from ckjit.runtime.discovery import find_device
from tests.support import run_python


@pytest.fixture
def beside_pytorch(tmp_path, monkeypatch):
    """Installs a ROCm 7.2 build of PyTorch, and names a ROCm of the version that it is given."""

    def install(version, in_wheel=("hiprtc", "amdhip64", "torch_hip")):
        wheel, system = tmp_path / "site-packages/torch", tmp_path / "rocm"
        files = [wheel / f"lib/lib{name}.so" for name in in_wheel]
        for path in [*files, system / f"lib/libhiprtc.so.{version}.1"]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        (wheel / "version.py").write_text("hip: Optional[str] = '7.2.26015-abc'\n")
        monkeypatch.syspath_prepend(wheel.parent)
        monkeypatch.setenv("ROCM_PATH", str(system))
        return wheel / "lib", system / "lib"

    monkeypatch.setattr(libraries, "_already_loaded", lambda name: None)
    monkeypatch.setattr(diagnosis, "_devices", list)
    compilers.find_compiler.cache_clear()
    yield install
    compilers.find_compiler.cache_clear()


@pytest.mark.parametrize(("version", "is_own"), [("6.3", True), ("7.2", True), ("7.10", False)])
def test_a2_hiprtc_is_of_the_runtimes_rocm_unless_a_later_one_is_named(
    beside_pytorch, version, is_own
):
    wheel, system = beside_pytorch(version)
    assert compilers.find_compiler("hip").path.parent == (wheel if is_own else system)
    assert any(each.status == "warning" for each in diagnosis.diagnose()) != is_own


def test_a2_doctor_shows_both_and_warns(beside_pytorch, run):
    wheel, system = beside_pytorch("6.3", ("amdhip64", "torch_hip"))
    status, printed = run("doctor --json")
    details = {each["topic"]: each["detail"] for each in json.loads(printed)}
    assert details["runtime hip"] == f"{wheel}/libamdhip64.so, ROCm 7.2"
    assert details["compiler hip"].startswith(f"{system}/libhiprtc.so.6.3.1, ROCm 6.3")
    assert "the runtime is of ROCm 7.2 and hiprtc of ROCm 6.3" in details["rocm"]
    assert status == 0


@pytest.mark.one_card
def test_a4_a_timing_event_flushes_no_cache(device):
    event = (card := find_device(device.name)).record_event(0)
    assert state.look_up(event, Event).flags == 0x2000_0000  # hipEventDisableSystemFence
    card.destroy_event(event)


def test_a7_a_runtime_that_needs_a_newer_libstdcxx(tmp_path):
    """It is linked against a version of a symbol that the library which it then finds lacks."""
    (folder := tmp_path / "lib").mkdir()

    def link(name, source, *options):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name, *options]
        subprocess.run(command, input=source, text=True, check=True)

    def link_standard_library(version):
        (tmp_path / "versions").write_text(f"GLIBCXX_{version} {{ global: *; }};")
        link("libstandard.so", "void f() {}", f"-Wl,--version-script={tmp_path}/versions")

    link_standard_library("3.4.99")
    needed = (f"-L{folder}", "-lstandard", f"-Wl,-rpath,{folder}")
    link("libamdhip64.so", "void f(); void g() { f(); }", *needed)
    link_standard_library("3.4.30")
    ended = run_python("-c", "import ckjit; ckjit.empty(1, 'fp32', 'hip')", ROCM_PATH=tmp_path)
    assert "DeviceError" in (last := ended.stderr.splitlines()[-1])
    assert "needs a newer libstdc++" in last


@pytest.mark.one_card
@pytest.mark.parametrize("name", ["hipModuleLaunchKernel", "hipStreamIsCapturing", "hipMalloc"])
def test_a7_a_failing_call_names_its_status(device, name, monkeypatch):
    def fail(*_):
        raise HipError(Code.hipErrorLaunchFailure, "as asked")

    x, stream = ckjit.tensor([1.0, 2.0]), ckjit.Stream()
    ckjit.reduce(x, stream=stream).numpy()
    ckjit.release_memory()
    failing = Export(fail, EXPORTS[name].parameter_types, EXPORTS[name].result_type)
    with monkeypatch.context() as patch, pytest.raises(ckjit.DeviceError) as raised:
        patch.setitem(EXPORTS, name, failing)
        ckjit.reduce(x, stream=stream)
    assert f"{name} failed: hipErrorLaunchFailure" in str(raised.value)
