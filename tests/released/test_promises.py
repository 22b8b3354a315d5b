"""A program written against a release keeps working. Each release's folder is never edited.

Only the public interface is used, so no redesign edits this file. tests/test_examples.py runs
the releases' GPT-2.
"""

import json
import re
import runpy
from pathlib import Path

import interface
import pytest

import ckjit
from tests.support import python_command

HERE = Path(__file__).parent


def in_each_release(pattern):
    paths = [path for path in sorted(HERE.glob(f"*/{pattern}")) if path.stem != "gpt2"]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


def released(path, part):
    return json.loads(path.read_text())[part]


def is_optional(parameter):
    return "=" in parameter or parameter.startswith("*")


@in_each_release("interface.json")
def test_its_names_take_its_arguments(path, torch):
    current = interface.names()
    for name, before in released(path, "names").items():
        now = current[name]
        if "Exception" in before:
            assert set(before) <= set(now), name
            continue
        by_position = [each for each in before if not each.startswith(("keyword ", "**"))]
        assert now[: len(by_position)] == by_position, name
        assert set(before) <= set(now), name
        assert all(map(is_optional, set(now) - set(before))), name


@in_each_release("interface.json")
def test_its_commands_take_its_flags(path):
    current = interface.commands()
    for command, flags in released(path, "commands").items():
        assert set(flags) <= set(current[command]), command


@in_each_release("interface.json")
def test_its_variables_and_its_headers_names_remain(path):
    assert set(released(path, "variables")) <= set(interface.variables())
    assert set(released(path, "platform_names")) <= set(interface.platform_names())


@in_each_release("interface.json")
def test_what_it_exported_through_pytorch_still_loads(path, torch):
    current = interface.torch_ops()
    for name, schema in released(path, "torch_ops").items():
        now, before = map(torch._C.parse_schema, (current[name], schema))
        assert now.is_backward_compatible_with(before), name


@in_each_release("interface.json")
def test_its_instance_ids_still_pin(path, caplog):
    caplog.set_level("INFO", "ckjit")
    for each in released(path, "instance_ids"):
        entry = each["call"] | {"instance": each["ids"]}
        assert ckjit.warm({entry.pop("operation"): entry}, each["arch"], dry_run=True).kernels
    assert "warming the default" not in caplog.text  # As it does where a pin cannot serve.


@in_each_release("examples/*.py")
def test_its_examples_pass(path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_command()["env"]["PYTHONPATH"])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.startswith("PASS")


@in_each_release("docs/*.md")
def test_the_code_in_its_docs_runs(path, torch, own_tuning):
    (block,) = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    exec(block, {})
