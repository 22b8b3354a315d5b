import json
import re
from pathlib import Path

import pytest

import ckjit
from ckjit.bench import measure
from ckjit.launch.general import execute
from ckjit.ops.reduce.reducers import OPS
from tests.support import run_python, unseen_source


def test_bench_gemm_prints_one_line(device, run):
    problem = "gemm -M 72 -N 88 -K 136 --dtype FP16 --layout RCC"
    code, out = run(f"bench {problem} --verify 1 --iterations 2 --warmup 0")
    assert code == 0
    assert re.fullmatch(
        rf"gemm 72x88x136 fp16 rcc on {device.name}: \S+ ms \(min \S+, mean \S+, max \S+\), "
        r"\S+ TFLOPS, \S+ GB/s, gemm_\S+, PASS\n",
        out,
    )


@pytest.mark.parametrize("verify", [1, 2])
@pytest.mark.parametrize("op", OPS)
def test_bench_reduce(run, op, verify):
    flags = f"--op {op} --dtype bf16 --verify {verify} --iterations 4 --json"
    code, out = run(f"bench reduce -D 7,20,136 -R 0,1 {flags}")
    found = json.loads(out)
    assert (code, found["verdict"], found["iterations"]) == (0, "PASS", 4)
    assert found["min"] <= found["mean"] <= found["max"]
    result_bytes = 8 if op.startswith("arg") else 2
    assert found["gbps"] == pytest.approx((140 * 2 + result_bytes) * 136 / 1e9 / found["median"])


@pytest.mark.two_cards
@pytest.mark.parametrize("problem", ["gemm -M 9 -N 17 -K 136", "layernorm -D 3,136 --residual"])
def test_the_reference_kernel_runs_on_each_device(device, run, problem):
    assert run(f"bench {problem} --verify 2 --no-time")[1].endswith(", PASS\n")


@pytest.mark.parametrize("verify", [1, 2])
@pytest.mark.parametrize(
    "command",
    [
        "gemm -M 24 -N 32 -K 48 --dtype fp8",
        "gemm -M 24 -N 32 -K 48 --dtype int8",
        "gemm -M 24 -N 32 -K 0",
        "reduce -D 9,70 -R 1 --dtype int4 --op absmax --indices",
        "reduce -D 9,70 -R 0 --dtype bool --op var",
        "reduce -D 9,70 --dtype fp64 --init one --instance atomic",
        "layernorm -D 9,72 --residual",
        "layernorm -D 9,72 --residual --init one",
        "rmsnorm -D 5,9,72 -R 0,2 --dtype fp32 --init integer",
        "batchnorm -D 5,9,72 -R 0,2 --inference --dtype bf16",
        "batchnorm-backward -D 4,6,24 --dtype fp32",
    ],
)
def test_bench_checks_every_operation(run, command, verify):
    code, out = run(f"bench {command} --no-time --verify {verify}")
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


def run_with(monkeypatch, **scalars):
    """The kernels get other scalars than the reference does."""

    def changed(request, *others):
        return execute(request._replace(scalars=request.scalars | scalars), *others)

    monkeypatch.setattr(measure, "execute", changed)


@pytest.mark.parametrize("verify", [1, 2])
def test_a_slightly_wrong_norm_fails(run, monkeypatch, verify):
    run_with(monkeypatch, eps=1e-2)
    assert run(f"bench layernorm -D 9,72 --residual --no-time --verify {verify}")[0] == 1


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("", "FAIL"),
        ("--verify 2", "FAIL"),
        ("--rtol 0.005 --atol 0.1", "FAIL"),
        ("--rtol 0.02", "PASS"),
        ("--atol 2", "PASS"),
        ("--verify 0", "unchecked"),
    ],
)
def test_a_result_that_is_wrong_by_a_hundredth(run, monkeypatch, flags, verdict):
    run_with(monkeypatch, alpha=1.01)
    code, out = run(f"bench gemm -M 64 -N 64 -K 512 --no-time --json {flags}")
    assert (code, json.loads(out)["verdict"]) == (verdict == "FAIL", verdict)


def test_tune_ranks_and_bench_then_runs_the_winner(run, own_tuning, tmp_path):
    problem = "gemm -M 24 -N 32 -K 48 --json"
    algorithm = ckjit.Algorithm(tile=(32, 32, 32))
    kernels = ckjit.KernelSet("more").add(ckjit.Signature(dtype="fp16"), algorithm)
    (tmp_path / "more.json").write_text(ckjit.Registry().register(kernels).to_json())
    ranked = json.loads(run(f"tune {problem} --candidates {tmp_path}/more.json")[1])
    assert sorted(each["default"] for each in ranked) == [False, True]
    assert json.loads(run(f"bench {problem} --no-time")[1])["instance"] == ranked[0]["id"]
    assert json.loads(run(f"instances {problem}")[1])[0]["id"] == ranked[0]["id"]
    assert ranked[0]["id"] in run("cache tuned")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bench gemm --layout rc", "layout is 'rc'"),
        ("bench gemm --dtype int32", "--dtype is int32"),
        ("bench gemm -M 99999999 -N 99999999", "do not fit"),
        ("bench reduce --init zero", "--init is 'zero'"),
        ("bench reduce --init none --verify 1", "nothing to verify"),
        ("bench gemm --verify 0 --rtol 0.1", "nothing is verified"),
        ("bench gemm --atol -1", "--atol is -1"),
        ("bench gemm --iterations 0", "iterations is 0"),
        ("bench gemm --no-time --flush-cache", "nothing for the timing flags"),
        ("tune gemm --candidates /absent.json", "cannot read /absent.json"),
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


def test_doctor_reports_a_cache_that_is_not_trusted(run, empty_cache):
    empty_cache.mkdir()
    empty_cache.chmod(0o777)
    code, out = run("doctor")
    assert code == 1
    assert re.search(r"cache +problem +any user can write", out)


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
