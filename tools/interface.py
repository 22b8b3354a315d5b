"""Prints what a program may rely on, as the JSON that tests/released holds for each release.

PYTHONPATH=CHECKOUT python tools/interface.py > tests/released/COMMIT/interface.json
"""

import inspect
import json
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

import ckjit
from ckjit import cli
from ckjit.jit.includes import kernel_sources
from ckjit.manifest.entries import single_call

MODULES = ("ckjit", "ckjit.cache", "ckjit.torch", "ckjit.torch.nn")
ARCHS = ("gfx942", "gfx1100", "sm_90", "cpu")
_INT4 = {"b": {"format": "int4", "block": [128, 1], "scale": "bf16"}}
_WIDTHS = {"hidden": 2048, "intermediate": 768}
_HEADS = {"dtype": "bf16", "heads": 8, "queries": 2048, "depth": 64}
CALLS: list[dict[str, Any]] = [
    {"operation": "gemm", "dtype": "fp16", "m": 4096, "n": 4096, "k": 4096},
    {"operation": "gemm", "dtype": "bf16", "m": 8, "n": 4096, "k": 14336},
    {"operation": "gemm", "dtype": "int8", "m": 255, "n": 257, "k": 4093, "layout": "rrr"},
    {"operation": "reduce", "dtype": "fp32", "shape": [2**24]},
    {"operation": "reduce", "dtype": "fp16", "shape": [8192, 8192], "op": "var", "axis": 0},
    {"operation": "layernorm", "dtype": "fp16", "shape": [16384, 768], "weight": True},
    {"operation": "rmsnorm", "dtype": "bf16", "shape": [8534, 2048], "residual": True},
    {"operation": "batchnorm", "dtype": "bf16", "shape": [36640, 64]},
    {"operation": "batchnorm_backward", "dtype": "fp32", "shape": [4096, 256]},
    {"operation": "softmax", "dtype": "bf16", "shape": [512, 32768]},
    {"operation": "gemm", "dtype": "bf16", "m": 256, "n": 4096, "k": 4096, "quantized": _INT4},
    {"operation": "grouped_gemm", "dtype": "bf16", "m": 4096, "n": 1536, "k": 2048, "groups": 8},
    {"operation": "moe", "dtype": "bf16", "tokens": 512, "groups": 8, "top": 2, **_WIDTHS},
    {"operation": "attention", **_HEADS},
    {"operation": "attention_backward", **_HEADS},
]
_IDS_A_CALL = 6


def names() -> dict[str, list[str]]:
    """Each with its parameters, as a signature spells them, or its base classes."""
    found: dict[str, list[str]] = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            found |= _described(f"{module.__name__}.{name}", getattr(module, name))
    return found


def commands() -> dict[str, list[str]]:
    """Each with every spelling of its arguments and flags."""
    return dict(_commands("ckjit", typer.main.get_command(cli.app)))


def torch_ops() -> dict[str, str]:
    ops = import_module("torch").ops.ckjit
    names = (each for each in import_module("ckjit.torch").__all__ if hasattr(ops, each))
    return {each: str(getattr(ops, each).default._schema) for each in names}


def variables() -> list[str]:
    text = Path(ckjit.__file__).with_name("settings.py").read_text()
    return sorted(set(re.findall(r'"(CKJIT_\w+)"', text)))


def platform_names() -> list[str]:
    """Those that arch/platform.h lists for users' templates."""
    text = (kernel_sources() / "arch/platform.h").read_text()
    listed = re.findall(r"^//   (\S.*?)(?:  | of a |$)", text, re.MULTILINE)
    return re.findall(r"\w+", re.sub(r"\(.*?\)|<.*?>", "", " ".join(listed)))


def instance_ids() -> Iterator[dict[str, Any]]:
    """The default, and others from all along the list."""
    for call in CALLS:
        for arch in ARCHS:
            ids = [each.id for each in single_call(call, arch).instances()]
            yield {"call": call, "arch": arch, "ids": ids[:: len(ids) // _IDS_A_CALL + 1]}


def _described(name: str, thing: Any) -> dict[str, list[str]]:
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return {name: [base.__name__ for base in thing.__mro__]}
    found = {name: _parameters(thing) if inspect.isroutine(thing) or inspect.isclass(thing) else []}
    if inspect.isclass(thing):
        for base in (each for each in thing.__mro__ if each.__module__.startswith("ckjit")):
            for member in [*vars(base), *vars(base).get("__annotations__", ())]:
                if not member.startswith("_"):
                    found |= _described(f"{name}.{member}", getattr(thing, member, None))
    return found


def _parameters(function: Any) -> list[str]:
    listed = inspect.signature(function).parameters.values()
    return [
        "keyword " * (each.kind is each.KEYWORD_ONLY) + str(each.replace(annotation=each.empty))
        for each in listed
    ]


def _commands(name: str, command: Any) -> Iterator[tuple[str, list[str]]]:
    yield name, [it for each in command.params for it in (*each.opts, *each.secondary_opts)]
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {inner}", subcommand)


def main() -> None:
    parts = {
        "names": names(),
        "commands": commands(),
        "torch_ops": torch_ops(),
        "variables": variables(),
        "platform_names": platform_names(),
        "instance_ids": list(instance_ids()),
    }
    print(json.dumps(parts, indent=1))


if __name__ == "__main__":
    main()
