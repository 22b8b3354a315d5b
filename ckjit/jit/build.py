"""Compiles one kernel, from a description that can be sent to another machine."""

import re
import time
from typing import NamedTuple

from ckjit.errors import CompileError
from ckjit.jit import compilers
from ckjit.jit.includes import OWN_FOLDER
from ckjit.jit.signature import read_parameters
from ckjit.storage import names
from ckjit.storage.entry import Entry, pack_sources
from ckjit.storage.store import all_stores, summaries_for
from ckjit.support.notices import log
from ckjit.targets import find_target

# With it, two compiles of one source would differ.
_TIME_IN_LOG = re.compile(r"ptxas info *: Compile time = .*\n?")


class Job(NamedTuple):
    """The fields are those of an Entry, and `sources` is the specialised one, then each header."""

    arch: str
    hash: str
    id: str
    op: str
    template_hash: str
    parameters: dict[str, str]
    flags: list[str]
    symbol: str
    sources: dict[str, str]
    origin: str
    found_hash: str = ""
    """Of the files that the compiler finds by itself, if it may find any."""


_OF_AN_ENTRY = set(Job._fields) - {"sources", "found_hash"}


def hash_of_found(sources: dict[str, str], flags: list[str], arch: str) -> str:
    """Raises Uncacheable."""
    from ckjit.jit import dependencies

    target = find_target(arch)
    (_, source), *headers = sources.items()
    own = [text for name, text in headers if name.startswith(OWN_FOLDER)]
    given = flags[len(compilers.flags_for(target)) :]
    return dependencies.hash_of_found([source, *own], sources, given, target.platform)


def build(job: Job) -> Entry:
    compiler = compilers.find_compiler(find_target(job.arch).platform)
    (_, source), *headers = job.sources.items()
    started = time.perf_counter()
    try:
        code, compiler_log = compiler.compile(source, dict(headers), job.flags)
    except CompileError as error:
        reason = str(error).partition("\n")[0]
        raise CompileError(f"cannot compile {job.id} for {job.arch}: {reason}", error.log) from None
    if job.found_hash and job.found_hash != hash_of_found(job.sources, job.flags, job.arch):
        raise CompileError(
            f"cannot compile {job.id} for {job.arch}: a file that it includes has changed "
            "meanwhile, or is not the same on the machine that compiles"
        )
    return Entry(
        **{name: value for name, value in job._asdict().items() if name in _OF_AN_ENTRY},
        compiler=compiler.name,
        compiler_build=compiler.build,
        arguments=[list(parameter) for parameter in read_parameters(code)],
        compile_seconds=time.perf_counter() - started,
        log=_TIME_IN_LOG.sub("", compiler_log),
        packed_sources=pack_sources(job.sources),
        code=code,
    )


def announce(job: Job, build: str) -> None:
    """Finding out why reads the whole cache, so it is done only for a listener."""
    from logging import INFO

    if log().isEnabledFor(INFO):
        log().info("ckjit: compiling %s for %s, since %s", job.id, job.arch, _why(job, build))


def _why(job: Job, build: str) -> str:
    same_source = [path for store in all_stores() for path in store.builds_of(job.arch, job.hash)]
    for path in same_source:
        if str(path).endswith(names.kernel_name(job.arch, job.hash, build)):
            return f"its entry is damaged, unreadable or not trusted: {path}"
    if same_source:
        return f"its entry was built by another compiler: {same_source[0]}"
    for other in summaries_for(job.arch):
        if other.id == job.id and other.template_hash != job.template_hash:
            return "its template, or a header, has changed"
        if other.id == job.id:
            return "it is cached only with other parameters or flags"
    return "it is not in the cache"
