"""The stand-in library's rules, through the real hip-python.

test_runtime.py runs this file in a process of its own, on the cards that it names.
"""

import ctypes
import struct
import threading
from pathlib import Path

import amdsim
import numpy as np
import pytest
from hip import hip

from tests.amdsim.harness import compile_file

Error = hip.hipError_t
Copy = hip.hipMemcpyKind
FILL_ARGUMENTS = struct.Struct("bPhdi")
MIB = 1 << 20


def ok(result):
    assert result[0] == Error.hipSuccess, amdsim.last_fault()
    return result[1] if len(result) == 2 else result[1:]


def refused(result, error, explanation=""):
    assert result[0] == error
    assert explanation in amdsim.last_fault()


@pytest.fixture(autouse=True)
def first_device():
    ok(hip.hipSetDevice(0))


def image(arch="gfx942"):
    return compile_file("runtime.hip", arch).elf.image


def function(name, arch="gfx942"):
    return ok(hip.hipModuleGetFunction(ok(hip.hipModuleLoadData(image(arch))), name.encode()))


def launch(kernel, grid=(1, 1, 1), block=(1, 1, 1), lds=0, stream=0, packed=b"\0" * 64, end=3):
    buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
    extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), end)
    address = ctypes.addressof(extra)
    return hip.hipModuleLaunchKernel(kernel, *grid, *block, lds, stream, None, address)


def download(pointer, count, dtype=np.float64):
    array = np.empty(count, dtype)
    ok(hip.hipMemcpy(array.ctypes.data, pointer, array.nbytes, Copy.hipMemcpyDeviceToHost))
    return array


def properties_of(ordinal):
    return ok(hip.hipGetDeviceProperties(ordinal))


def test_devices_and_their_properties():
    ok(hip.hipInit(0))
    assert ok(hip.hipGetDeviceCount()) == 2
    first, second = properties_of(0), properties_of(1)
    assert (first.gcnArchName, second.gcnArchName) == ("gfx942:sramecc+:xnack-", "gfx1100")
    assert (first.multiProcessorCount, second.multiProcessorCount) == (304, 7)
    assert (first.totalGlobalMem, second.totalGlobalMem) == (1024 * MIB, 8 * MIB)
    assert (first.warpSize, second.warpSize) == (64, 32)
    assert (first.l2CacheSize, first.major, first.minor) == (4 * MIB, 9, 4)
    assert first.sharedMemPerBlock == first.sharedMemPerBlockOptin == 65536
    assert first.maxSharedMemoryPerMultiProcessor == first.sharedMemPerMultiprocessor == 65536
    assert (first.maxThreadsPerBlock, first.maxThreadsPerMultiProcessor) == (1024, 2048)
    assert first.concurrentKernels == first.pciBusID == 1
    assert "MI300X" in first.name
    refused(hip.hipSetDevice(2), Error.hipErrorInvalidDevice)


def test_the_version_is_the_real_compilers():
    version = ok(hip.hipRuntimeGetVersion())
    assert version == ok(hip.hipDriverGetVersion())
    image()
    mapped = Path("/proc/self/maps").read_text()
    assert f"libhiprtc.so.{version // 10**7}.{version // 10**5 % 100}.{version % 10**5}" in mapped


def test_errors_have_names_and_the_last_one_is_kept(capfd):
    hip.hipSetDevice(-1)
    assert "hipSetDevice: hipErrorInvalidDevice: there is no device -1" in capfd.readouterr().err
    ok(hip.hipDeviceSynchronize())
    assert hip.hipGetLastError()[0] == Error.hipErrorInvalidDevice
    assert hip.hipGetLastError()[0] == Error.hipSuccess
    assert bytes(ok(hip.hipGetErrorName(Error.hipErrorOutOfMemory))) == b"hipErrorOutOfMemory"
    assert bytes(ok(hip.hipGetErrorString(Error.hipErrorOutOfMemory))) == b"out of memory"
    assert all(Error[code.name] == code for code in amdsim.hip.errors.Code)


def test_the_current_device_is_per_thread():
    ok(hip.hipSetDevice(1))
    seen = []
    thread = threading.Thread(target=lambda: seen.append(ok(hip.hipGetDevice())))
    thread.start()
    thread.join()
    assert (seen, ok(hip.hipGetDevice())) == ([0], 1)


def test_memory_starts_poisoned_and_copies_every_way():
    first, second = ok(hip.hipMalloc(80)), ok(hip.hipMalloc(80))
    assert np.isnan(download(first, 10)).all()
    values, stream = np.arange(10.0), ok(hip.hipStreamCreateWithFlags(1))
    ok(hip.hipMemcpyAsync(first, values.ctypes.data, 80, Copy.hipMemcpyHostToDevice, stream))
    ok(hip.hipMemcpy(second, first, 80, Copy.hipMemcpyDeviceToDevice))
    ok(hip.hipMemcpy(second, int(first) + 72, 8, Copy.hipMemcpyDefault))
    ok(hip.hipMemsetAsync(int(second) + 64, 0, 16, stream))
    assert download(second, 10).tolist() == [9, 1, 2, 3, 4, 5, 6, 7, 0, 0]


def test_copies_are_checked():
    pointer, host = ok(hip.hipMalloc(80)), np.zeros(11)
    to_device = Copy.hipMemcpyHostToDevice
    invalid = Error.hipErrorInvalidValue
    refused(hip.hipMemcpy(pointer, host.ctypes.data, 88, to_device), invalid, "of 80 bytes")
    refused(hip.hipMemsetAsync(pointer, 0, 81, 0), invalid)
    refused(
        hip.hipMemcpy(host.ctypes.data, pointer, 8, to_device), Error.hipErrorInvalidMemcpyDirection
    )
    refused(hip.hipFree(int(pointer) + 8), invalid)
    ok(hip.hipFree(pointer))
    refused(hip.hipFree(pointer), invalid)
    refused(hip.hipMemcpy(pointer, host.ctypes.data, 8, to_device), invalid, "no live allocation")


def test_a_device_pointer_is_not_mapped_on_the_host():
    address = int(ok(hip.hipMalloc(64)))
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        assert not start <= address < end


def test_memory_runs_out():
    ok(hip.hipSetDevice(1))
    free, total = ok(hip.hipMemGetInfo())
    pointer = ok(hip.hipMalloc(5 * MIB))
    assert ok(hip.hipMemGetInfo()) == (free - 5 * MIB, total)
    refused(hip.hipMalloc(5 * MIB), Error.hipErrorOutOfMemory)
    ok(hip.hipFree(pointer))
    assert ok(hip.hipMemGetInfo()) == (free, 8 * MIB)


def test_the_stream_ordered_pool_is_refused():
    refused(hip.hipMemPoolCreate(hip.hipMemPoolProps()), Error.hipErrorNotSupported, "loses stores")
    refused(hip.hipMallocAsync(8, 0), Error.hipErrorNotSupported)


def test_work_is_pending_until_the_host_learns_otherwise():
    stream, event = ok(hip.hipStreamCreateWithFlags(1)), ok(hip.hipEventCreate())
    ok(hip.hipMemsetAsync(ok(hip.hipMalloc(8)), 0, 8, stream))
    ok(hip.hipEventRecord(event, stream))
    statuses = [hip.hipEventQuery(event)[0] for _ in range(2)]
    assert statuses == [Error.hipErrorNotReady, Error.hipSuccess]


@pytest.mark.parametrize(
    "mistake",
    [
        hip.hipEventSynchronize,
        hip.hipEventQuery,
        lambda event: hip.hipEventRecord(event, 0),
        lambda event: hip.hipMalloc(8),
        lambda event: hip.hipDeviceSynchronize(),
    ],
    ids=["an earlier event", "a query", "the null stream", "malloc", "the device"],
)
def test_what_ruins_a_capture(mistake):
    stream, event = ok(hip.hipStreamCreateWithFlags(0)), ok(hip.hipEventCreate())
    ok(hip.hipEventRecord(event, stream))
    ok(hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode(0)))
    assert mistake(event)[0] != Error.hipSuccess
    refused(hip.hipStreamEndCapture(stream), Error.hipErrorStreamCaptureInvalidated)


def test_events():
    start, stop, untimed = (ok(hip.hipEventCreateWithFlags(flags)) for flags in (0, 0, 2))
    refused(hip.hipEventElapsedTime(start, stop), Error.hipErrorInvalidHandle, "not been recorded")
    for event in (start, stop, untimed):
        ok(hip.hipEventRecord(event, 0))
    ok(hip.hipEventSynchronize(stop))
    assert ok(hip.hipEventElapsedTime(start, stop)) > 0
    refused(hip.hipEventElapsedTime(start, untimed), Error.hipErrorInvalidHandle, "disabled")
    ok(hip.hipSetDevice(1))
    ok(hip.hipStreamWaitEvent(0, start, 0))
    refused(hip.hipEventRecord(start, 0), Error.hipErrorInvalidHandle, "belongs to device 0")
    ok(hip.hipEventDestroy(start))
    refused(hip.hipEventSynchronize(start), Error.hipErrorInvalidHandle)


def test_dead_handles_are_refused():
    stream, module = ok(hip.hipStreamCreateWithFlags(0)), ok(hip.hipModuleLoadData(image()))
    kernel = ok(hip.hipModuleGetFunction(module, b"nothing"))
    ok(launch(kernel, stream=stream))
    ok(hip.hipStreamDestroy(stream))
    refused(hip.hipStreamSynchronize(stream), Error.hipErrorContextIsDestroyed)
    refused(launch(kernel, stream=stream), Error.hipErrorInvalidValue, "not a live stream")
    refused(hip.hipModuleGetFunction(module, b"absent"), Error.hipErrorNotFound)
    ok(hip.hipModuleUnload(module))
    refused(launch(kernel), Error.hipErrorInvalidHandle, "not a live function")
    refused(hip.hipModuleUnload(module), Error.hipErrorNotFound)


def test_a_code_object_must_suit_the_device():
    refused(hip.hipModuleLoadData(image("gfx1100")), Error.hipErrorNoBinaryForGpu, "for gfx1100")
    refused(hip.hipModuleLoadData(image("gfx942:xnack+")), Error.hipErrorNoBinaryForGpu, "xnack+")
    ok(hip.hipModuleLoadData(image("gfx942:sramecc+:xnack-")))
    refused(hip.hipModuleLoadData(b"not an image" * 10), Error.hipErrorInvalidImage)


def test_a_launch_stays_on_one_device():
    kernel, stream, out = (
        function("fill"),
        ok(hip.hipStreamCreateWithFlags(0)),
        ok(hip.hipMalloc(8)),
    )
    module = ok(hip.hipModuleLoadData(image()))
    ok(hip.hipSetDevice(1))
    refused(launch(kernel), Error.hipErrorInvalidDevice, "function belongs to device 0")
    refused(
        launch(kernel, stream=stream), Error.hipErrorInvalidHandle, "stream belongs to device 0"
    )
    refused(hip.hipModuleGetFunction(module, b"fill"), Error.hipErrorInvalidDevice)
    packed = FILL_ARGUMENTS.pack(0, int(out), 1, 0, 0)
    refused(launch(function("fill", "gfx1100"), packed=packed), Error.hipErrorIllegalAddress)


@pytest.mark.parametrize(("ordinal", "arch"), [(0, "gfx942"), (1, "gfx1100")])
def test_arguments_in_one_buffer(ordinal, arch):
    ok(hip.hipSetDevice(ordinal))
    out, before = ok(hip.hipMalloc(800)), amdsim.launch_count()
    packed = FILL_ARGUMENTS.pack(-3, int(out), 100, 0.5, 10)
    ok(launch(function("fill", arch), (3, 1, 1), (40, 1, 1), packed=packed))
    np.testing.assert_array_equal(download(out, 100), 7 + 0.5 * np.arange(100))
    assert (amdsim.last_launch().kernel.name, amdsim.launch_count()) == ("fill", before + 1)


def test_arguments_one_by_one():
    out = ok(hip.hipMalloc(80))
    kinds = ctypes.c_int8, ctypes.c_uint64, ctypes.c_int16, ctypes.c_double, ctypes.c_int
    values = [kind(value) for kind, value in zip(kinds, (1, int(out), 10, 2, 3), strict=True)]
    pointers = (ctypes.c_void_p * 5)(*map(ctypes.addressof, values))
    arguments = function("fill"), 1, 1, 1, 64, 1, 1, 0, 0
    ok(hip.hipModuleLaunchKernel(*arguments, ctypes.addressof(pointers), None))
    np.testing.assert_array_equal(download(out, 10), 4 + 2 * np.arange(10))
    both = hip.hipModuleLaunchKernel(
        *arguments, ctypes.addressof(pointers), ctypes.addressof(pointers)
    )
    refused(both, Error.hipErrorInvalidValue, "both")
    refused(hip.hipModuleLaunchKernel(*arguments, None, None), Error.hipErrorInvalidValue)


def test_a_short_argument_buffer_is_caught():
    packed = FILL_ARGUMENTS.pack(0, 0, 0, 0, 0)
    ok(launch(function("fill"), packed=packed))
    short = launch(function("fill"), packed=packed[:-1])
    refused(short, Error.hipErrorInvalidValue, "fill takes 36 bytes of arguments, not 35")
    refused(launch(function("fill"), packed=packed, end=0), Error.hipErrorInvalidValue, "extra")


@pytest.mark.parametrize(
    ("name", "geometry", "error", "explanation"),
    [
        ("nothing", {"grid": (0, 1, 1)}, "InvalidValue", "grid.x is 0"),
        ("nothing", {"grid": (1, 65536, 1)}, "InvalidValue", "grid.y"),
        ("nothing", {"grid": (1, 1, 65536)}, "InvalidValue", "grid.z"),
        ("nothing", {"grid": (2**31, 1, 1)}, "InvalidValue", "grid.x"),
        ("nothing", {"block": (1, 0, 1)}, "InvalidValue", "block.y is 0"),
        ("nothing", {"block": (32, 33, 1)}, "InvalidValue", "1056 threads"),
        ("nothing", {"grid": (2**24, 1, 1), "block": (256, 1, 1)}, "InvalidConfiguration", "2^32"),
        ("fill", {"block": (257, 1, 1)}, "LaunchFailure", "launch bound, 256"),
        ("with_lds", {"lds": 65536 - 1023}, "InvalidValue", "65537 bytes of LDS"),
    ],
)
def test_launch_limits(name, geometry, error, explanation):
    refused(launch(function(name), **geometry), Error[f"hipError{error}"], explanation)


def test_the_limits_themselves_are_allowed():
    out = ok(hip.hipMalloc(4))
    ok(launch(function("nothing"), block=(32, 32, 1)))
    ok(launch(function("with_lds"), lds=65536 - 1024, packed=struct.pack("P", int(out))))
    assert download(out, 1, np.int32)[0] == 1


def test_a_fault_is_explained(capfd):
    out = ok(hip.hipMalloc(8 * 99))
    packed = FILL_ARGUMENTS.pack(0, int(out), 100, 0, 0)
    result = launch(function("fill"), block=(128, 1, 1), packed=packed)
    place = f"block (0, 0, 0), wave 1, lane 35: 8 bytes at address {int(out) + 8 * 99:#x}"
    refused(result, Error.hipErrorIllegalAddress, place)
    assert "kernel fill on gfx942: `global_store_dwordx2" in capfd.readouterr().err
