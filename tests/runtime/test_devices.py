from concurrent.futures import ThreadPoolExecutor

import pytest

import ckjit
from ckjit.runtime import discovery, libraries
from tests.support import FP16, assert_rounded, f64, integers, run_script


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A made-up system, with no GPU until one is added, and none that opens."""

    def cannot_open():
        raise ckjit.DeviceError("no permission")

    def add_card(vendor, kind):
        card = tmp_path / "sys/bus/pci/devices" / f"{vendor}{kind}"
        card.mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor}\n")
        (card / "class").write_text(f"{kind}\n")

    for name in ("CKJIT_DEVICE", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(discovery, "_SYSTEM_ROOT", tmp_path)
    monkeypatch.setattr(discovery, "opened", {})
    monkeypatch.setattr(
        discovery, "GPU_PLATFORMS", dict.fromkeys(["hip", "cuda"], (cannot_open, None))
    )
    discovery._first_device.cache_clear()
    yield add_card
    discovery._first_device.cache_clear()


def test_with_no_gpu_the_default_is_the_cpu(machine):
    machine("0x1002", "0x040300")  # AMD's, but a sound card.
    assert discovery.default_device().name == "cpu"


@pytest.mark.parametrize(("vendor", "kind"), [("0x1002", "0x120000"), ("0x10de", "0x030200")])
def test_a_gpu_that_cannot_be_opened_is_an_error(machine, vendor, kind):
    machine(vendor, kind)
    with pytest.raises(ckjit.DeviceError, match=r"no permission.*CKJIT_DEVICE=cpu"):
        ckjit.empty(1, "fp32")


def test_a_gpu_hidden_on_purpose_is_no_error(machine, monkeypatch):
    machine("0x1002", "0x120000")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert discovery.default_device().name == "cpu"


def test_a6_hips_own_variable_overrides_nvidias(machine, monkeypatch):
    machine("0x1002", "0x120000")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not discovery.system_shows_gpu("hip")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert discovery.system_shows_gpu("hip")


def test_the_move_to_the_cpu_is_told_in_one_line():
    script = "import ckjit; print(ckjit.empty(1, 'fp32').device, ckjit.empty(1, 'fp32').device)"
    ended = run_script(script, CKJIT_DEVICE=None, CUDA_VISIBLE_DEVICES="")
    assert ended.stdout == "cpu cpu\n"
    assert [line[:19] for line in ended.stderr.splitlines()] == ["ckjit: no GPU found"]


@pytest.mark.parametrize("name", ["hip:99", "cuda:99"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(ckjit.DeviceError):
        ckjit.empty(1, "fp32", name)


def test_import_does_nothing(empty_cache):
    script = """
    import gc, sys, numpy
    before = set(sys.modules)
    import ckjit
    heavy = {"torch", "cupy", "jax", "cuda", "hip", "rocm", "filelock", "ml_dtypes", "typer"}
    heavy |= {"subprocess", "logging", "ckjit.ops.reduce", "ckjit.ops.catalogue"}
    heavy |= {"pathlib", "hashlib", "json", "msgpack", "platformdirs"}
    print(sorted(heavy & set(sys.modules) - before), gc.isenabled())
    """
    assert run_script(script).stdout == "[] True\n"
    assert not empty_cache.exists()


def test_the_cpu_works_on_a_python_without_memfd_create():
    script = """
    import os, numpy, ckjit
    vars(os).pop("memfd_create", None)
    print(ckjit.reduce(numpy.ones(5, "f4")))
    """
    assert run_script(script).stdout == "5.0\n"


def test_calls_from_several_threads(device):
    def work(seed):
        x = integers((70, 136), FP16, seed)
        assert_rounded(ckjit.reduce(x, "sum", 1, stream=ckjit.Stream()), f64(x).sum(1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_fork_after_opening_a_device(device):
    script = """
    import os, ckjit
    kept = ckjit.tensor([1.0])
    if os.fork() == 0:
        try:
            print(ckjit.tensor([2.0]).numpy(), flush=True)
        except ckjit.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    assert kept.numpy() == 1
    """
    assert ("[2.]" if device.name == "cpu" else "'spawn'") in run_script(script).stdout


@pytest.fixture
def no_rocm(tmp_path, monkeypatch):
    for name in ("ROCM_PATH", "ROCM_HOME", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def install(folder, filename="libmadeup.so"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / filename).touch()
        return tmp_path / folder / filename

    return install


def test_rocm_is_found_by_rocm_path_then_the_loader_path_then_in_wheels(no_rocm, monkeypatch):
    in_wheel = no_rocm("site-packages/_rocm_sdk_core/lib", "libmadeup.so.7")
    assert libraries.find_rocm_library("madeup") == in_wheel
    on_loader_path = no_rocm("loader")
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{on_loader_path.parent}")
    assert libraries.find_rocm_library("madeup") == on_loader_path
    named = no_rocm("rocm [6]/lib")
    monkeypatch.setenv("ROCM_PATH", str(named.parent.parent))
    assert libraries.find_rocm_library("madeup") == named


def test_a_failed_search_lists_where_it_looked(no_rocm, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", "/named")
    with pytest.raises(
        libraries.LibraryNotFound, match=r"/named/lib, /opt/rocm/lib, .*_rocm_sdk_core"
    ):
        libraries.find_rocm_library("madeup")
