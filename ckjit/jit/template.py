"""Templates, and the kernels made from them."""

import os
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ckjit import settings
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import is_dtype, to_dtype
from ckjit.cache import lookup
from ckjit.cache.entry import Entry, pack_sources
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheMiss, CompileError
from ckjit.jit import compilers
from ckjit.jit.arguments import bind_arguments, check_geometry, find_arrays
from ckjit.jit.includes import KERNEL_SOURCES, MAX_SOURCE_BYTES, read_source
from ckjit.jit.signature import argument_layout, read_parameters
from ckjit.jit.source import TemplateText, digest
from ckjit.notices import log
from ckjit.runtime.device import Device, Launcher, Start
from ckjit.runtime.discovery import default_device
from ckjit.targets import Target, find_target

_MAX_ID_LENGTH = 120


class Template:
    """HIP C++ source with a `__global__` function, and names to be replaced by parameters.

    `kernel` names the function if there are several. `flags` go to the compiler as they are.
    """

    def __init__(
        self, source: str, *, kernel: str | None = None, flags: Sequence[str] = ()
    ) -> None:
        if not isinstance(source, str):
            raise ArgumentTypeError("source must be a str; Template.from_file takes a path")
        if len(source) > MAX_SOURCE_BYTES:
            raise ArgumentError(f"source is longer than the limit of {MAX_SOURCE_BYTES} characters")
        text = source.removeprefix("\ufeff").replace("\r\n", "\n")
        self._set_up(TemplateText(text, "template.hip", None, kernel), flags)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, kernel: str | None = None, flags: Sequence[str] = ()
    ) -> "Template":
        """Reads a template, whose includes are looked for beside it first."""
        path = Path(path)
        template = cls.__new__(cls)
        template._set_up(TemplateText(read_source(path), path.name, path.parent, kernel), flags)
        return template

    def _set_up(self, text: TemplateText, flags: Sequence[str]) -> None:
        if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
            raise ArgumentTypeError("flags must be a list of strings, such as ['-DNAME=1']")
        self._text = text
        self._flags = list(flags)

    def specialize(self, /, **parameters: object) -> "Kernel":
        """Replaces each name, as a whole word, by a string, a number, a bool or a dtype."""
        texts = {name: _as_cpp(name, value) for name, value in parameters.items()}
        if unknown := sorted(texts.keys() - self._text.words):
            raise ArgumentError(f"the template has no {', '.join(unknown)}; check the spelling")
        for name, default in self._text.defaults.items():
            if name not in texts and default is None:
                raise ArgumentError(f"the template needs {name}; pass it to specialize")
            texts.setdefault(name, default or "")
        return Kernel(self._text, texts, self._flags)


class Kernel:
    """A specialised template. It is compiled, or read from the cache, when first needed."""

    def __init__(self, text: TemplateText, parameters: dict[str, str], flags: list[str]) -> None:
        self.parameters = dict(sorted(parameters.items()))
        self.op = "template"
        self.id = _default_id(text.symbol, self.parameters)
        self._text = text
        self._flags = flags
        self._hashes: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<ckjit.Kernel {self.id}>"

    def compile(self, arch: str | None = None) -> Entry:
        """The code object for an architecture, by default the default device's. Needs no GPU."""
        target = default_device().target if arch is None else find_target(arch)
        hash = self._hash(target)
        if entry := lookup.recall(target.name, hash):
            return entry
        if settings.frozen():
            return self._read_frozen(target, hash)
        compiler = compilers.find_compiler(target.platform)
        return lookup.read(target.name, hash, compiler.build) or lookup.build_once(
            target.name, hash, compiler.build, lambda: self._build(target, compiler)
        )

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
        stream: Any = None,
    ) -> None:
        """Runs on the device of the arrays among the arguments, which stand for pointers."""
        call = Call(find_arrays(arguments), stream)
        geometry = check_geometry(grid, block, shared_bytes, call.device.target)
        entry = self.compile(call.device.target.name)
        values = bind_arguments(entry, arguments, call)
        if 0 not in geometry[0]:
            load(entry, call.device)(*geometry, call.stream, values)
            call.finish()

    def _source_and_flags(self, target: Target) -> tuple[str, list[str]]:
        source = self._text.specialize(self.parameters, target.platform)
        return source, compilers.flags_for(target) + self._flags

    def _hash(self, target: Target) -> str:
        if target.name not in self._hashes:
            source, flags = self._source_and_flags(target)
            self._hashes[target.name] = digest(source, self._text.hash, self.parameters, flags)
        return self._hashes[target.name]

    def _read_frozen(self, target: Target, hash: str) -> Entry:
        """This machine's compiler is preferred, since its runtime surely loads that code."""
        try:
            builds = [compilers.find_compiler(target.platform).build, None]
        except CompileError:
            builds = [None]
        for build in builds:
            if entry := lookup.read(target.name, hash, build):
                return entry
        raise CacheMiss(
            f"{self.id} for {target.name} is not in the cache, and CKJIT_FROZEN forbids compiling; "
            "make this call once without it"
        )

    def _build(self, target: Target, compiler: compilers.Compiler) -> Entry:
        log.info("ckjit: compiling %s for %s", self.id, target.name)
        source, flags = self._source_and_flags(target)
        started = time.perf_counter()
        try:
            code, compiler_log = compiler.compile(source, self._text.headers, flags)
        except CompileError as error:
            reason = str(error).partition("\n")[0]
            message = f"cannot compile {self.id} for {target.name}: {reason}"
            raise CompileError(message, error.log) from None
        return Entry(
            arch=target.name,
            hash=self._hash(target),
            compiler=compiler.name,
            compiler_build=compiler.build,
            id=self.id,
            op=self.op,
            template_hash=self._text.hash,
            parameters=self.parameters,
            flags=flags,
            symbol=self._text.symbol,
            arguments=[list(parameter) for parameter in read_parameters(code)],
            compile_seconds=time.perf_counter() - started,
            log=compiler_log,
            packed_sources=pack_sources({self._text.filename: source, **self._text.headers}),
            code=code,
        )


def load(entry: Entry, device: Device, start: Start = Start.IN_TURN) -> Launcher:
    """A code object is loaded once on each device for each kind of start, and stays."""
    key = (entry.hash, start)
    if key not in device.launchers:
        layout = argument_layout(entry.arguments)
        device.launchers[key] = device.load_to_start(entry.code, entry.symbol, layout, start)
    return device.launchers[key]


def built_in_kernel(path: str, id: str, /, **parameters: object) -> Kernel:
    """A kernel of kernel_src, whose folder there names its operation."""
    kernel = _built_in_template(path).specialize(**parameters)
    kernel.op, kernel.id = path.partition("/")[0], id
    return kernel


@lru_cache
def _built_in_template(path: str) -> Template:
    return Template.from_file(KERNEL_SOURCES / path)


def _as_cpp(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | int | float | np.number):
        return str(value)
    if is_dtype(value):
        return to_dtype(value, name).cpp
    raise ArgumentTypeError(f"{name} is {value!r}; give a string, a number, a bool or a dtype")


def _default_id(symbol: str, parameters: dict[str, str]) -> str:
    listed = ",".join(f"{name}={value}" for name, value in parameters.items())
    id = f"{symbol}<{listed}>" if listed else symbol
    return id if len(id) <= _MAX_ID_LENGTH else f"{symbol}<{digest(listed)[:12]}>"
