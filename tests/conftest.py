"""Runs each test that takes `device` on the cpu, this machine's GPU and simulated AMD cards."""

import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import amdsim
import clang_for_amd
import pytest
from hypothesis import HealthCheck, Phase, settings

import ckjit
from ckjit import cli
from ckjit.launch import general
from ckjit.runtime.discovery import GPU_PLATFORMS, find_device, system_shows_gpu
from ckjit.storage import lookup
from ckjit.support import memos, notices
from ckjit.support.memos import forget_choices
from ckjit.targets import Target
from tests import dealing, precompiled
from tests.availability import unavailable
from tests.support import (
    FIBERS,
    ONE_OF_EACH_WAVE_SIZE,
    SIMULATED,
    Device,
    in_pytorch,
    require_compiler,
)

settings.register_profile(
    "ckjit",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("ckjit")

# In a reused or rounded-up block, a kernel's overrun or unwritten result would go unseen.
CHECKS_MEMORY = ("tests/ops/", "tests/jit/", "tests/conformance/test_results.py")
REAL_GPUS = [f"{platform}:0" for platform in GPU_PLATFORMS if system_shows_gpu(platform)]


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run on these alone: cpu, cpu-fibers, hip:N, cuda:N, or a simulated card, say gfx942",
    )
    parser.addoption("--thorough", action="store_true", help="every case on every device")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: too large for anything but a real GPU")
    config.addinivalue_line("markers", "hardware: not for the simulated cards")
    config.addinivalue_line("markers", "two_cards: of the simulated cards, one of each wave size")
    config.addinivalue_line("markers", "one_card: on the simulated gfx942 alone")
    config.addinivalue_line("markers", "cpu_and_one_card: of the simulated cards, gfx942 alone")
    config.addinivalue_line("markers", "every_card: on each device, even without --thorough")
    gc.set_threshold(20_000)  # The simulator makes objects by the million, and few cycles.
    if hasattr(config, "workerinput"):
        return  # A parallel worker inherits all this, and so shares the cache.
    folder = Path(tempfile.mkdtemp(prefix="ckjit-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(folder))
    for name in [name for name in os.environ if name.startswith("CKJIT_")]:
        del os.environ[name]
    # Compiled kernels are kept from run to run, until .pytest_cache is removed.
    kept = config.cache.mkdir("ckjit") if hasattr(config, "cache") else folder / "cache"
    os.environ.update(CKJIT_CACHE_DIR=str(kept), CKJIT_DEVICE="cpu")
    if "CXX" not in os.environ and hasattr(config, "cache") and shutil.which("g++"):
        os.environ["CXX"] = precompiled.gcc_command(
            config.cache.mkdir("headers"), is_thorough(config)
        )
    if "hip:0" not in REAL_GPUS and amdsim.find_objdump():
        try:
            os.environ.update(amdsim.environment(folder / "rocm", SIMULATED))
        except FileNotFoundError:
            return  # The tests that need ROCm say so.


@pytest.fixture(scope="session", autouse=True)
def precompiled_hip_header(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        own = tmp_path_factory.getbasetemp()
        precompiled.use_with_hiprtc(
            patch, own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        )
        yield


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The peers import over a million objects, which each full collection would walk."""
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "device" not in metafunc.fixturenames:
        return
    simulated = [] if "hip:0" in REAL_GPUS else SIMULATED
    chosen = metafunc.config.getoption("--device")
    # By default, conformance reaches the GPUs' templates on the cpu through every listed instance.
    with_fibers = ("tests/ops/", *["tests/conformance/"] * is_thorough(metafunc.config))
    fibers = [FIBERS] * metafunc.definition.nodeid.startswith(with_fibers)
    names = chosen or ["cpu", *fibers, *REAL_GPUS, *simulated]
    if metafunc.definition.get_closest_marker("gpu"):
        names = [name for name in names if ":" in name]
    elif metafunc.definition.get_closest_marker("one_card"):
        names = [name for name in names if name == dealing.ALWAYS]
    elif metafunc.definition.get_closest_marker("cpu_and_one_card") and not chosen:
        names = [name for name in names if name not in SIMULATED or name == dealing.ALWAYS]
    elif metafunc.definition.get_closest_marker("hardware"):
        names = [name for name in names if name not in SIMULATED]
    elif metafunc.definition.get_closest_marker("two_cards") and not chosen:
        names = [name for name in names if name not in SIMULATED or name in ONE_OF_EACH_WAVE_SIZE]
    no_device = pytest.param(None, id="none", marks=pytest.mark.skip(reason="no device suits"))
    metafunc.parametrize("device", names or [no_device], indirect=True)


def is_thorough(config):
    return bool(config.getoption("--thorough") or config.getoption("--device"))


def pytest_collection_modifyitems(config, items):
    if not is_thorough(config):
        left_out = dealing.left_out(items)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def thorough(request):
    return is_thorough(request.config)


@pytest.fixture
def device(request, monkeypatch):
    """Makes each device in turn the default one."""
    name = request.param
    if name == FIBERS:
        name = "cpu"
        request.getfixturevalue("gpu_defaults")
    is_simulated = name in SIMULATED
    if is_simulated:
        require_compiler(name)
        if "AMDSIM_CARDS" not in os.environ:
            unavailable("the simulated cards need ROCM_PATH and llvm-objdump")
    chosen = Device(f"hip:{SIMULATED.index(name)}" if is_simulated else name, is_simulated)
    monkeypatch.setenv("CKJIT_DEVICE", chosen.name)
    if name != "cpu" and request.node.nodeid.startswith(CHECKS_MEMORY):
        monkeypatch.setattr(find_device(chosen.name).pool, "is_exact", True)
    with clang_for_amd.compiler_for(name):
        yield chosen


@pytest.fixture
def gpu_defaults(monkeypatch):
    """In this process, the cpu has no instances of its own."""
    monkeypatch.setattr(Target, "has_vector_loops", False)
    forget_choices()
    yield
    forget_choices()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def own_tuning(tmp_path, monkeypatch):
    """Tuning results reach no other test, while the kernels that those compiled are still found."""
    shared = Path(os.environ["CKJIT_CACHE_DIR"])
    shared.mkdir(exist_ok=True)
    (folder := tmp_path / "tuned").mkdir()
    (shared / "kernels").mkdir(exist_ok=True)
    (folder / "kernels").symlink_to(shared / "kernels")
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(folder))
    forget_choices()
    yield folder
    forget_choices()


@pytest.fixture
def new_process(monkeypatch):
    """Forgets what this process has in memory. Call it to do so again."""

    def forget():
        monkeypatch.setattr(lookup, "_in_memory", {})
        notices.warn_once.cache_clear()
        forget_choices()

    forget()
    yield forget
    forget_choices()


@pytest.fixture
def run(monkeypatch, capsys):
    """Returns a command's exit code, or the error message that stands for one, and its output."""

    def run(command):
        monkeypatch.setattr(sys, "argv", ["ckjit", *command.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    return run


@pytest.fixture
def torch():
    try:
        import torch
    except ImportError:
        unavailable("PyTorch is not installed")
    return torch


@pytest.fixture
def place(device, torch):
    """PyTorch's name for the device."""
    if device.name != "cpu" and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no GPU support")
    return device.name.replace("hip", "cuda")


@pytest.fixture
def large_place(place, torch):
    if torch.cuda.get_device_properties(place).total_memory < 60e9:
        pytest.skip("needs a GPU with 60 GB")
    yield place
    torch.cuda.empty_cache()


@pytest.fixture
def general_calls(monkeypatch):
    """The requests that have gone the general path."""
    requests, execute = [], general.execute

    def counted(request, *others):
        requests.append(request)
        return execute(request, *others)

    memos.forget_choices()
    monkeypatch.setattr(general, "execute", counted)
    return requests


@pytest.fixture(params=["ckjit", "torch", "cupy"])
def put(request, device):
    """Copies a NumPy array to the device, as an array of each library that has fast paths."""
    if request.param == "ckjit":
        return ckjit.tensor
    if device.is_simulated or (request.param == "cupy" and device.name == "cpu"):
        pytest.skip(f"{request.param} does not run there")
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    torch, place = map(request.getfixturevalue, ("torch", "place"))
    return lambda array: in_pytorch(torch, array, place)
