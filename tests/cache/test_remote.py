"""The remote tier, on a folder and on HTTP and S3 servers that the tests start on loopback."""

import base64
import http.server
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from functools import partial

import numpy as np
import pytest

import ckjit
from ckjit.storage import remote
from tests.availability import unavailable
from tests.support import files_in, python_command, run_python, snapshot, wait_for

pytest.importorskip("fsspec")
pytestmark = pytest.mark.usefixtures("new_process")
X = np.arange(12, dtype=np.float32).reshape(3, 4)
SECRET = "hunter2"
CALL = """
import ckjit, numpy as np
assert ckjit.reduce(np.arange(12, dtype=np.float32).reshape(3, 4)) == 66
print(ckjit.cache.stats().compiles)
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache with the kernels of a reduce, a manifest and a tuning result."""
    folder = tmp_path_factory.mktemp("filled")
    script = f"""{CALL}
ckjit.warm({{"reduce": {{"dtype": "fp32", "shape": [3, 4]}}}}, general=False)
x = np.ones((3, 4), np.float32)
ckjit.tune(ckjit.reduce, x, candidates=ckjit.instances(ckjit.reduce, x)[:1])"""
    ended = run_python("-c", script, CKJIT_CACHE_DIR=folder)
    assert ended.returncode == 0, ended.stderr
    return folder


@pytest.fixture(autouse=True)
def is_alone(monkeypatch, empty_cache):
    remote._remote_at.cache_clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def push(filled, monkeypatch):
    def push(url, **options):
        with monkeypatch.context() as there:
            there.setenv("CKJIT_CACHE_DIR", str(filled))
            return ckjit.cache.push(str(url), **options)

    return push


@pytest.fixture
def served(tmp_path, push):
    """An HTTP server of a folder that has been pushed to. Its `fault` runs before each answer."""
    push(folder := tmp_path / "served")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self)
            if not server.fault(self):
                super().do_GET()

        def log_message(self, *arguments):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    server.requests, server.fault, server.folder = [], lambda request: False, folder
    server.url = f"http://user:{SECRET}@127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def bucket(tmp_path):
    """The variables that reach a new S3 server, which has an empty bucket."""
    if not shutil.which("minio"):
        unavailable("minio, an S3 server, is not on the PATH")
    s3fs = pytest.importorskip("s3fs")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    keys = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET * 2}
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(tmp_path)}
    command = ["minio", "server", "--quiet", "--address", address, tmp_path / "s3"]
    with subprocess.Popen(command, env=os.environ | keys | quiet) as server:
        try:
            wait_for(partial(answers, f"http://{address}/minio/health/cluster"))
            s3fs.S3FileSystem(
                key="tester", secret=SECRET * 2, endpoint_url=f"http://{address}"
            ).mkdir("fleet")
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": SECRET * 2,
                "AWS_EC2_METADATA_DISABLED": "true",
                "CKJIT_CACHE_REMOTE": "s3://fleet/ckjit",
            }
        finally:
            server.kill()


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False


def counts_of(call):
    """The compiles and remote hits that it makes."""
    before = ckjit.cache.stats()
    call()
    after = ckjit.cache.stats()
    return after.compiles - before.compiles, after.remote_hits - before.remote_hits


def reduce():
    assert ckjit.reduce(X) == 66


def test_a_fleet_compiles_nothing_after_a_push_to_s3(bucket, filled, tmp_path):
    def command(*words, cache, **changed):
        return run_python("-m", "ckjit", "cache", *words, CKJIT_CACHE_DIR=cache, **bucket | changed)

    assert "1 kernels, 1 tuning results, 1 manifests" in command("push", cache=filled).stdout
    fleet = [
        subprocess.Popen(
            **python_command("-c", CALL, CKJIT_CACHE_DIR=tmp_path / str(number), **bucket),
            stdout=subprocess.PIPE,
        )
        for number in range(8)
    ]
    assert [each.communicate()[0].strip() for each in fleet] == ["0"] * 8
    assert "1 kernels, 1 tuning" in command("pull", cache=tmp_path / "pulled").stdout

    denied = command("pull", cache=tmp_path / "denied", AWS_SECRET_ACCESS_KEY="wrong")
    assert denied.returncode
    assert "access is denied" in denied.stderr


def test_a_hit_is_kept_locally(served, monkeypatch, new_process, caplog):
    monkeypatch.setenv("CKJIT_CACHE_REMOTE", f"{served.url}/?token={SECRET}")
    assert counts_of(reduce) == (0, 1)
    (request,) = served.requests
    assert request.path.endswith(f".ckjit?token={SECRET}")
    assert request.headers["Authorization"].endswith(base64.b64encode(b"user:hunter2").decode())
    new_process()
    assert counts_of(reduce) == (0, 0)
    assert (len(served.requests), caplog.messages) == (1, [])


def test_a_frozen_process_needs_no_compiler_and_writes_nothing(served, empty_cache):
    settings = {"CKJIT_CACHE_REMOTE": served.url, "CKJIT_FROZEN": "strict", "CXX": "/absent"}
    ended = run_python("-c", CALL, **settings)
    assert (ended.stdout, ended.stderr) == ("0\n", "")
    assert not empty_cache.exists()


def test_warming_fetches_what_it_can(served, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_REMOTE", served.url)
    manifest = {"reduce": {"dtype": "fp32", "shape": [3, 4]}}
    assert counts_of(lambda: ckjit.warm(manifest, general=False)) == (0, 1)
    assert len(ckjit.cache.entries()) == 1


def test_pull_takes_tuning_results_too_and_only_what_is_new(served):
    assert ckjit.cache.pull(served.url, arch="gfx942") == (0, 0, 1)
    assert ckjit.cache.pull(served.url) == (1, 1, 0)
    assert ckjit.cache.pull(served.folder) == (0, 0, 0)
    assert len(ckjit.cache.tuning_results()) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("down", "refused"),
        ("slow", "no answer"),
        ("forbidden", "403"),
        ("damaged", "bad file"),
        ("untrusted", "any user can write"),
        ("unknown", "no such protocol"),
    ],
)
def test_a_fault_costs_a_bounded_wait_one_warning_and_a_compile(
    served, monkeypatch, caplog, fault, cause
):
    url, released = served.url, threading.Event()
    if fault == "down":
        served.shutdown()
        served.server_close()
    elif fault == "slow":
        monkeypatch.setattr(remote, "WAIT_SECONDS", 0.5)
        served.fault = lambda request: released.wait(60)
    elif fault == "forbidden":
        served.fault = lambda request: request.send_error(403) or True
    elif fault == "damaged":
        (kernel,) = served.folder.rglob("*.ckjit")
        kernel.write_bytes(kernel.read_bytes()[:-1] + b"?")
    elif fault == "untrusted":
        served.folder.chmod(0o777)
        url = str(served.folder)
    else:
        url = url.replace("http", "carrier-pigeon")
    monkeypatch.setenv("CKJIT_CACHE_REMOTE", url)
    assert counts_of(reduce) == (1, 0)
    assert remote.named_remote().entry("cpu", "0" * 32, "another") is None
    released.set()
    (warning,) = caplog.messages
    assert cause in warning
    assert SECRET not in warning
    assert len(served.requests) <= (2 if fault == "damaged" else 1)


def test_a_remote_that_failed_is_tried_again_later(served, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_REMOTE", served.url)
    served.fault = lambda request: request.send_error(500) or True
    assert remote.named_remote().entry("cpu", "0" * 32, "any") is None
    served.fault, real = lambda request: False, time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + remote.REST_SECONDS)
    assert counts_of(reduce) == (0, 1)


def test_a_push_that_is_killed_leaves_a_sound_remote_and_the_next_completes_it(
    filled, push, tmp_path
):
    script = """
import os, pathlib, signal, sys, threading, ckjit
arrived, replace, turn = [], pathlib.Path.replace, threading.Lock()
def die_at_the_second(path, to):
    with turn:
        if arrived:
            os.kill(os.getpid(), signal.SIGKILL)
        arrived.append(replace(path, to))
pathlib.Path.replace = die_at_the_second
ckjit.cache.push(sys.argv[1])
"""
    folder = tmp_path / "remote"
    assert run_python("-c", script, folder, CKJIT_CACHE_DIR=filled).returncode == -signal.SIGKILL
    assert sum(ckjit.cache.pull(folder)) == 1
    assert sum(push(folder)) == 2
    assert sum(ckjit.cache.pull(folder)) == 2


def test_a_push_mends_a_damaged_file_and_leaves_the_rest(served, push, caplog):
    before = snapshot(served.folder)
    assert push(served.folder) == (0, 0, 0)
    assert snapshot(served.folder) == before
    (kernel,) = served.folder.rglob("*.ckjit")
    sound = kernel.read_bytes()
    kernel.write_bytes(sound[:100])
    assert ckjit.cache.pull(served.url) == (0, 1, 1)
    assert "cut short" in caplog.text
    assert push(served.folder) == (1, 0, 0)
    assert kernel.read_bytes() == sound


@pytest.mark.parametrize(
    "url",
    [
        f"https://user:{SECRET}@host/cache",
        f"https://host/cache?signature={SECRET}",
        f"https://host/cache?signature=a@{SECRET}",
        f"https://user:{SECRET}?more@host/cache",
        f"sftp://user:a/{SECRET}@{SECRET}@host/cache",
        f"simplecache::s3://key:{SECRET}@bucket",
        f"user:{SECRET}@host/cache",
    ],
)
def test_credentials_are_never_shown(url):
    assert SECRET not in str(remote.Remote(url))


def test_requests_that_cannot_be_met_say_why(served, push, tmp_path, empty_cache):
    with pytest.raises(ValueError, match="CKJIT_CACHE_REMOTE"):
        ckjit.cache.push()
    with pytest.raises(ValueError, match="nothing to pull"):
        ckjit.cache.pull(tmp_path / "misspelt")
    shutil.rmtree(served.folder / "kernels")
    with pytest.raises(ckjit.CacheError, match="cannot write to the remote") as refusal:
        push(served.url)
    assert SECRET not in str(refusal.value)
    assert not files_in(empty_cache)
