import json
import re
import sys
from pathlib import Path

import pytest

import ckjit
from ckjit import cli
from ckjit.bench import gemm, norms
from ckjit.ops.reduce.reducers import OPS
from tests.support import run_python, unseen_source


@pytest.fixture
def run(monkeypatch, capsys):
    """Returns the exit code, or the error message that stands for one, and the output."""

    def run(command):
        monkeypatch.setattr(sys, "argv", ["ckjit", *command.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    return run


def test_bench_gemm_prints_one_line(device, run):
    code, out = run("bench gemm -M 72 -N 88 -K 136 --dtype FP16 --layout RCC --verify 1")
    assert code == 0
    assert re.fullmatch(
        rf"gemm 72x88x136 fp16 rcc on {device.name}: \S+ ms, \S+ TFLOPS, gemm_\S+, PASS\n", out
    )


@pytest.mark.parametrize("op", OPS)
def test_bench_reduce(run, op):
    code, out = run(f"bench reduce -D 7,10,136 -R 0,1 --op {op} --dtype bf16 --json")
    found = json.loads(out)
    assert (code, found["verdict"], found["rate_unit"]) == (0, "PASS", "GB/s")
    result_bytes = 8 if op.startswith("arg") else 2
    assert found["rate"] == pytest.approx((70 * 2 + result_bytes) * 136 / 1e9 / found["seconds"])


@pytest.mark.parametrize(
    "command",
    [
        "gemm -M 24 -N 32 -K 48 --dtype fp8",
        "gemm -M 24 -N 32 -K 48 --dtype int8",
        "reduce -D 9,70 -R 1 --dtype int4 --op absmax --indices",
        "reduce -D 9,70 -R 0 --dtype bool --op var",
        "reduce -D 9,70 --dtype fp64 --init one --instance atomic",
        "layernorm -D 9,72 --residual",
        "layernorm -D 9,72 --residual --init one",
        "rmsnorm -D 5,9,72 -R 0,2 --dtype fp32 --init integer",
        "batchnorm -D 5,9,72",
        "batchnorm -D 5,9,72 -R 0,2 --inference --dtype bf16",
        "batchnorm_backward -D 5,9,72 --dtype fp32",
    ],
)
def test_bench_checks_every_operation(run, command):
    code, out = run(f"bench {command} --no-time")
    assert code == 0
    assert out.endswith(", PASS\n")
    assert " ms" not in out


def test_bench_verbose_prints_each_launch(run):
    *launches, summary = run("bench reduce -D 9,70 --instance twocall --init none -v")[
        1
    ].splitlines()
    assert len(launches) == 2
    assert all(
        re.fullmatch(r"reduce_\S+: grid \(.*\), block \(256, 1, 1\)", each) for each in launches
    )
    assert summary.endswith("unchecked")


def test_a_slightly_wrong_norm_fails(run, monkeypatch):
    request = norms.norm_request
    monkeypatch.setattr(norms, "norm_request", lambda *a, **k: request(*a, **k | {"eps": 1e-2}))
    assert run("bench layernorm -D 9,72 --residual --no-time")[0] == 1


def test_a_wrong_result_fails(run, monkeypatch):
    request = gemm.gemm_request
    monkeypatch.setattr(gemm, "gemm_request", lambda **arrays: request(**arrays, alpha=1.01))
    code, out = run("bench gemm -M 64 -N 64 -K 512")
    assert code == 1
    assert "FAIL" in out
    assert run("bench gemm -M 64 -N 64 -K 512 --verify 0")[1].endswith("unchecked\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bench gemm --layout rc", "layout is 'rc'"),
        ("bench gemm --dtype int32", "--dtype is int32"),
        ("bench gemm -M 99999999 -N 99999999", "do not fit"),
        ("bench reduce --init zero", "--init is 'zero'"),
        ("bench reduce --init none --verify 1", "nothing to verify"),
        ("bench reduce -D 4 --indices", "for min, max and absmax"),
        ("bench layernorm --dtype int8", "--dtype is int8"),
        ("bench batchnorm -D 4,5,6 -R 0", "every one but the channels"),
        ("bench reduce -D 4,x", "-D is '4,x'"),
        ("bench reduce -D 4,0", "1 or more"),
        ("bench reduce -D 4,5 -R 2", "axis 2 is out of range"),
        ("bench reduce -D 4 --op \x1b[2J", r"'\x1b[2J'"),
    ],
)
def test_bad_input(run, command, message):
    assert message in run(command)[0]


def test_an_error_has_no_traceback():
    ended = run_python("-m", "ckjit", "bench", "reduce", "-D", "4,5", "-R", "1,1")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr == "ckjit: error: axis is (1, 1), which repeats an axis; name each once\n"


def test_cache_list(run, empty_cache):
    assert run("cache list") == (0, f"no kernels in {empty_cache}\n")
    assert json.loads(run("cache list --json")[1]) == []
    value = "1/*[bold]\x1b[2J*/"
    ckjit.Template(unseen_source("*out = X;")).specialize(X=value).compile("cpu")
    (listed,) = json.loads(run("cache list --json")[1])
    assert (listed["id"], listed["op"], listed["arch"]) == (f"set<X={value}>", "template", "cpu")
    assert listed["bytes"] == Path(listed["path"]).stat().st_size
    row = run("cache list")[1].splitlines()[1]
    assert row.startswith(r"set<X=1/*[bold]\x1b[2J*/>")
    assert listed["compiler"] in row


def test_doctor(device, run):
    code, out = run("doctor --json")
    findings = {each["topic"]: each for each in json.loads(out)}
    assert code == 0
    assert device.target.name in findings[f"device {device.name}"]["detail"]
    assert findings[f"compiler {device.target.platform}"]["status"] == "ok"


def test_doctor_says_how_to_mend_a_missing_compiler(tmp_path):
    ended = run_python("-m", "ckjit", "doctor", PATH=tmp_path, CXX=None)
    assert ended.returncode == 1
    assert re.search(r"compiler cpu +problem .*Install g\+\+", ended.stdout)


@pytest.mark.parametrize(
    "op", ["gemm", "reduce", "layernorm", "rmsnorm", "batchnorm", "batchnorm_backward"]
)
def test_instances_lists_for_an_absent_card_and_compiles_nothing(run, op):
    before = ckjit.cache.stats()
    code, out = run(f"instances {op} --arch GFX942 --json")
    rows = json.loads(out)
    assert code == 0
    assert [row["default"] for row in rows] == [True] + [False] * (len(rows) - 1)
    assert {(row["op"], row["arch"]) for row in rows} == {(op, "gfx942")}
    assert ckjit.cache.stats() == before


def test_instances_takes_fp8_as_the_named_architectures(run):
    assert "e4m3fnuz-" in run("instances gemm --dtype fp8 --arch gfx942")[1]
    assert "e4m3fn-" in run("instances gemm --dtype fp8 --arch sm_90")[1]
    assert "did you mean" in run("instances gemm --layout rcx")[0]
