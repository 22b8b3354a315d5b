"""Writes what follows from the public names: docs/api.md, and the stub of ckjit.torch.

python tools/api_reference.py
"""

import inspect
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_origin

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

MODULES = ("ckjit", "ckjit.torch", "ckjit.torch.nn", "ckjit.cache")
_NOTE = "Written by tools/api_reference.py."
_IMPORTS = "from collections.abc import Mapping, Sequence\nfrom typing import Any"


def files() -> dict[Path, str]:
    page = [f"# API reference\n\n<!-- {_NOTE} -->"]
    for module in map(import_module, MODULES):
        page += [f"## {module.__name__}", inspect.getdoc(module) or ""]
        for name in sorted(module.__all__, key=str.lower):
            page += _section(f"{module.__name__}.{name}", getattr(module, name))
    ops = import_module("ckjit.torch")
    stub = [_stub_line(name, getattr(ops, name)) for name in ops.__all__]
    stub.sort(key=lambda line: line.startswith("def"))
    return {
        ROOT / "docs/api.md": "\n\n".join(page) + "\n",
        ROOT / "ckjit/torch/__init__.pyi": "\n".join([f"# {_NOTE}", _IMPORTS, "", *stub, ""]),
    }


def _stub_line(name: str, thing: Any) -> str:
    if inspect.ismodule(thing):
        return f"from ckjit.torch import {name} as {name}"
    if thing.__module__ != "ckjit.torch":
        return f"from {thing.__module__} import {name} as {name}"
    return f"def {name}{_typed(thing)}: ..."


def _section(name: str, thing: Any) -> Iterator[str]:
    if not callable(thing):
        return
    yield f"### {name}"
    if name.startswith("ckjit.torch.nn."):  # Its signature is PyTorch's, of whichever version.
        yield inspect.getdoc(thing) or ""
        return
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if not (is_error or inspect.isabstract(thing)):
        yield f"`{name.rpartition('.')[2]}{_plain(thing)}`"
    yield inspect.getdoc(thing) or ""
    if inspect.isclass(thing) and (members := list(_members(thing))):
        yield "\n".join(members)


def _members(kind: type) -> Iterator[str]:
    own = [base for base in kind.__mro__ if base.__module__.startswith("ckjit")]
    for name in sorted({each for base in own for each in vars(base) if not each.startswith("_")}):
        member = getattr(kind, name)
        if inspect.isroutine(member) or isinstance(member, property):
            text = " ".join((inspect.getdoc(member) or "").split())
            yield f"- `{name}{_plain(member) if callable(member) else ''}`: {text}"


def _plain(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def _typed(function: Any) -> str:
    def plain_type(each: inspect.Parameter) -> inspect.Parameter:
        is_declared = get_origin(each.annotation) is Annotated
        return each.replace(annotation=each.annotation.__origin__) if is_declared else each

    signature = inspect.signature(function)
    text = str(signature.replace(parameters=list(map(plain_type, signature.parameters.values()))))
    return re.sub(r"\b(collections\.abc|typing)\.", "", text)


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
