"""Functions whose text is put together at run time, as a dataclass's methods are.

The text is ckjit's own. A call's values reach it only as arguments and constants.
"""

import inspect
import linecache
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any


def generate(
    name: str, parameters: str, body: Iterable[str], constants: Mapping[str, Any]
) -> Callable[..., Any]:
    """Returns a function that sees `constants` by name. Tracebacks show its lines."""
    head = [f"def factory({', '.join(constants)}):", f"    def {name}({parameters}):"]
    lines = [*head, *(f"        {line}" for line in body), f"    return {name}"]
    function: Callable[..., Any] = _factory(name, "\n".join(lines))(*constants.values())
    return function


def forwarder(
    name: str, signature: inspect.Signature, body: Iterable[str], constants: Mapping[str, Any]
) -> Callable[..., Any]:
    """Returns a generated function with the parameters and defaults of `signature`."""
    given = signature.parameters.values()
    by_position = [each for each in given if each.kind is not each.KEYWORD_ONLY]
    by_keyword = [each for each in given if each.kind is each.KEYWORD_ONLY]
    names = [*(it.name for it in by_position), "*", *(it.name for it in by_keyword)]
    function = generate(name, ", ".join(names), body, constants)
    function.__defaults__ = tuple(it.default for it in by_position if it.default is not it.empty)
    function.__kwdefaults__ = {it.name: it.default for it in by_keyword}
    return function


@cache
def _factory(name: str, source: str) -> Any:
    """Compiles a text once, for all the functions that differ only in their constants."""
    filename = f"<ckjit {name} {hash(source) % 2**48:x}>"
    linecache.cache[filename] = (len(source), None, f"{source}\n".splitlines(True), filename)
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, filename, "exec"), names)
    return names["factory"]
