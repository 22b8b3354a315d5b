"""Templates, and the kernels made from them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ckjit import settings
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import is_dtype, to_dtype
from ckjit.arrays.libraries import fast_library_of, is_traced, untraced
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheMiss, CompileError
from ckjit.jit import compilers
from ckjit.jit.compilers import compiler_build
from ckjit.jit.fast_paths import FastPaths, facts_of
from ckjit.jit.includes import MAX_SOURCE_BYTES, Uncacheable, kernel_sources, read_source
from ckjit.jit.signature import argument_layout
from ckjit.jit.source import TemplateText, digest, with_plain_spaces
from ckjit.runtime.device import Device, Start
from ckjit.runtime.discovery import default_device
from ckjit.runtime.launching import Launcher
from ckjit.storage import lines, lookup, recording
from ckjit.storage.entry import Entry
from ckjit.support.deferred import Deferred, pathlib
from ckjit.support.notices import warn_once
from ckjit.targets import Target, find_target

if TYPE_CHECKING:
    from ckjit.jit import build
else:
    build = Deferred("ckjit.jit.build")  # A warm process never compiles.

_MAX_ID_LENGTH = 120
_MAY_INCLUDE = re.compile(r"inc(?:lude|bin)|import|embed|\\")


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
    ) -> Template:
        """Reads a template, whose includes are looked for beside it first."""
        path = pathlib.Path(path)
        text = TemplateText(read_source(path), path.name, path.parent, kernel)
        return template_of(text, flags, cls)

    def _set_up(self, text: TemplateText, flags: Sequence[str]) -> None:
        if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
            raise ArgumentTypeError("flags must be a list of strings, such as ['-DNAME=1']")
        self._text = text
        self._flags = list(flags)

    def specialize(self, /, **parameters: object) -> Kernel:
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
        self._text, self._symbol = text, text.symbol
        self._flags = flags
        self._hashes: dict[str, tuple[str, str]] = {}
        self._uncached: dict[str, Entry] = {}

    def __repr__(self) -> str:
        return f"<ckjit.Kernel {self.id}>"

    def compile(self, arch: str | None = None) -> Entry:
        """The code object for an architecture, by default the default device's. Needs no GPU."""
        target = default_device().target if arch is None else find_target(arch)
        self._record()
        return self.obtain(target, self.as_entry)

    def _record(self) -> None:
        recording.follow_variable()
        for record in recording.active:
            record.add(self.identity, self.as_entry)

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
        stream: Any = None,
    ) -> None:
        """Runs on the device of the arrays among the arguments, which stand for pointers."""
        if is_traced():
            untraced(self.launch)(grid, block, *arguments, shared_bytes=shared_bytes, stream=stream)
            return
        path = _FAST_LAUNCHES.by_key.get((self, *map(type, arguments)), _launch)
        path(self, grid, block, shared_bytes, stream, *arguments)

    def obtain(self, target: Target, origin: Callable[[], lines.Table]) -> Entry:
        """`origin` gives the manifest entry that needs this kernel, and is asked only on a miss."""
        if entry := self._uncached.get(target.name):
            return entry
        try:
            return self._obtain_through_cache(target, origin)
        except Uncacheable as error:
            if settings.frozen():
                raise CacheMiss(f"{error}, and CKJIT_FROZEN forbids compiling") from None
            warn_once(f"{error}. It is compiled anew each time")
        except (CompileError, CacheMiss):
            self._hashes.pop(target.name, None)  # A header may be mended before the next try.
            raise
        entry = build.build(self._job(target, os.urandom(16).hex(), "", ""))
        lookup.counters.compiles += 1
        return self._uncached.setdefault(target.name, entry)

    def _obtain_through_cache(self, target: Target, origin: Callable[[], lines.Table]) -> Entry:
        arch, hash = target.name, self.hash(target)
        if entry := lookup.recall(arch, hash):
            return entry
        if settings.frozen():
            return self._read_frozen(target, origin)
        compiler = compiler_build(arch)

        def compiled() -> Entry:
            build.announce(job := self.job(target, lines.as_line(origin())), compiler)
            return build.build(job)

        key = arch, hash, compiler
        return lookup.read(*key) or lookup.build_once(*key, compiled)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for kernels of one hash, and much quicker to find."""
        text = self._text
        return text.hash, text.filename, self._symbol, *self.parameters.items(), *self._flags

    def hash(self, target: Target) -> str:
        """Of its source, headers, parameters and flags: with the compiler, its key in the cache."""
        return self._both_hashes(target)[0]

    def job(self, target: Target, origin: str = "") -> build.Job:
        """All that a compiler needs, which may be sent to another machine."""
        return self._job(target, *self._both_hashes(target), origin)

    def _both_hashes(self, target: Target) -> tuple[str, str]:
        """The second is of the files that the compiler finds by itself."""
        if hashes := self._hashes.get(target.name):
            return hashes
        text, (source, flags) = self._text, self._source_and_flags(target)
        found = ""
        if not text.is_built_in or _MAY_INCLUDE.search(" ".join(self.parameters.values())):
            try:
                found = build.hash_of_found(self._sources(source), flags, target.name)
            except Uncacheable as error:
                raise Uncacheable(f"{self.id} cannot be cached: {error}") from None
        whole = digest(source, text.hash, self.parameters, flags, found)
        return self._hashes.setdefault(target.name, (whole, found))

    def _job(self, target: Target, hash: str, found_hash: str, origin: str) -> build.Job:
        text, (source, flags) = self._text, self._source_and_flags(target)
        names, sources = (target.name, hash, self.id, self.op, text.hash), self._sources(source)
        return build.Job(*names, self.parameters, flags, self._symbol, sources, origin, found_hash)

    def _sources(self, source: str) -> dict[str, str]:
        return {self._text.filename: source, **dict(sorted(self._text.headers.items()))}

    def _source_and_flags(self, target: Target) -> tuple[str, list[str]]:
        source = self._text.specialize(self.parameters, target.platform, self._symbol)
        return source, compilers.flags_for(target) + self._flags

    def as_entry(self) -> lines.Table:
        """Its entry in a manifest, which can be warmed where the template's files are not."""
        text = self._text
        return {
            "operation": "template",
            "kernel": text.symbol,
            "parameters": self.parameters,
            "flags": self._flags,
            "filename": text.filename,
            "source": text.text,
            "headers": text.own_headers,
        }

    def _read_frozen(self, target: Target, origin: Callable[[], lines.Table]) -> Entry:
        """This machine's compiler is preferred, since its runtime surely loads that code."""
        try:
            builds = [compiler_build(target.name), None]
        except CompileError:
            builds = [None]
        for find, each in itertools.product((lookup.read, lookup.from_remote), builds):
            if entry := find(target.name, self.hash(target), each):
                return entry
        raise CacheMiss(
            f"{self.id} for {target.name} is not in the cache, and CKJIT_FROZEN forbids compiling",
            lines.as_toml(origin()),
        )


def _launch(kernel: Kernel, grid: Any, block: Any, shared: Any, stream: Any, *given: Any) -> None:
    """The general path of Kernel.launch."""
    from ckjit.jit.arguments import bind_arguments, check_geometry, find_arrays

    call = Call(find_arrays(given), stream)
    geometry = check_geometry(grid, block, shared, call.device.target)
    if recording.is_only_recording():
        kernel._record()
        return
    entry = kernel.compile(call.device.target.name)
    values = bind_arguments(entry, given, call)
    if 0 in geometry[0]:
        return
    load(entry, call.device)(*geometry, call.stream, values)
    call.finish()
    if (arrays := list(call.arrays.values())) and (library := fast_library_of(arrays)):
        from ckjit.jit.fast_launch import make_fast_launch

        kinds = tuple(facts_of(each, library.text.address, library.text.kind) for each in arrays)
        make = partial(make_fast_launch, entry, call, given)
        _FAST_LAUNCHES.learn((kernel, *map(type, given)), kinds, make)


_FAST_LAUNCHES = FastPaths(_launch)


def template_of(
    text: TemplateText, flags: Sequence[str], kind: type[Template] = Template
) -> Template:
    template = kind.__new__(kind)
    template._set_up(text, flags)
    return template


def load(entry: Entry, device: Device, start: Start = Start.IN_TURN) -> Launcher:
    """A code object is loaded once on each device for each kind of start, and stays."""
    key = (entry.hash, start)
    if key not in device.launchers:
        layout = argument_layout(entry.arguments)
        device.launchers[key] = device.load(entry.code, entry.symbol, layout, start)
    return device.launchers[key]


def built_in_kernel(path: str, id: str, /, **parameters: object) -> Kernel:
    """A kernel of kernel_src, whose folder there names its operation."""
    texts = tuple((name, _as_cpp(name, value)) for name, value in parameters.items())
    # A kernel keeps its hash, which a header that a user's expression includes may outdate.
    may_include = _MAY_INCLUDE.search(" ".join(text for _, text in texts))
    return (_specialised if may_include else _remembered)(path, id, texts)


def shared_kernel(op: str, path: str, id: str, /, **parameters: object) -> Kernel:
    """A kernel of kernel_src that several operations launch. Its id starts with the operation."""
    kernel = built_in_kernel(path, f"{op}_{id}", **parameters)
    kernel.op = op
    return kernel


def _specialised(path: str, id: str, parameters: tuple[tuple[str, str], ...]) -> Kernel:
    kernel = _built_in_template(path).specialize(**dict(parameters))
    kernel.op, kernel.id = path.partition("/")[0], id
    kernel._symbol = "ckjit_" + re.sub(r"\W", "_", id)  # It is all that a profiler shows.
    return kernel


_remembered = lru_cache(maxsize=1024)(_specialised)


def built_in_hashes() -> set[str]:
    """Of this release's templates."""
    paths = (f"{path.parent.name}/{path.name}" for path in kernel_sources().glob("*/*.hip"))
    return {_built_in_template(path)._text.hash for path in paths}


@lru_cache
def _built_in_template(path: str) -> Template:
    return Template.from_file(kernel_sources() / path)


def _as_cpp(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | int | float | np.number):
        return with_plain_spaces(str(value))
    if is_dtype(value):
        return to_dtype(value, name).cpp
    raise ArgumentTypeError(f"{name} is {value!r}; give a string, a number, a bool or a dtype")


def _default_id(symbol: str, parameters: dict[str, str]) -> str:
    listed = ",".join(f"{name}={value}" for name, value in parameters.items())
    id = f"{symbol}<{listed}>" if listed else symbol
    return id if len(id) <= _MAX_ID_LENGTH else f"{symbol}<{digest(listed)[:12]}>"
