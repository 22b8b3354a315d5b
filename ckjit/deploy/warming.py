"""Compiles ahead of time."""

from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from ckjit import settings
from ckjit.deploy.needs import Need, Needs
from ckjit.deploy.report import Warmed, WarmReport
from ckjit.deploy.survey import Survey, survey
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheError, CompileError
from ckjit.jit.build import Job, announce, build
from ckjit.jit.compilers import compiler_build
from ckjit.manifest.files import read_manifests
from ckjit.storage import entry as entry_format
from ckjit.storage import eviction, lookup, names
from ckjit.storage.lines import as_line
from ckjit.storage.remote import named_remote
from ckjit.storage.store import Store, store_to_change, writable_store
from ckjit.support import parallel
from ckjit.support.memos import forget_choices
from ckjit.support.quantities import format_bytes
from ckjit.targets import targets_of


def warm(
    manifest: Any,
    arch: Any = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    *,
    dry_run: bool = False,
    progress: bool | None = None,
    general: bool = True,
) -> WarmReport:
    """Compiles every kernel that a manifest's calls launch, and that the cache lacks.

    `manifest` is the path of a record, a typed manifest, a registry's export or a bundle; or a
    Registry, or a dict as TOML gives; or a list of those. `arch` is a name or a list: by default a
    registry's own, and otherwise the default device's.

    With `general`, it also compiles slower kernels on which a frozen process can run each call at
    any other size and alignment.

    `jobs` compilers run at once, or else `executor` runs them, on workers that need ckjit and a
    compiler but none of this machine's files. If a kernel fails, the others are still compiled,
    and then CompileError names it.
    """
    report = warm_and_report(manifest, arch, jobs, executor, dry_run, progress, general)
    if failed := [each for each in report.kernels if each.error]:
        named = [f"{each.entry}: {str(each.error).splitlines()[0]}" for each in failed]
        log = str(failed[0].error).partition("\n")[2]
        raise CompileError("\n".join([str(report), *named]), log)
    return report


def warm_and_report(
    manifest: Any,
    arch: Any,
    jobs: Any,
    executor: Any,
    dry_run: bool,
    progress: bool | None,
    general: bool,
) -> WarmReport:
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentTypeError(f"executor is {executor!r}; give a concurrent.futures.Executor")
    if executor is not None and jobs is not None:
        raise ArgumentError("jobs is given beside an executor, which has its own workers; keep one")
    jobs, limit = parallel.job_count(jobs), settings.cache_size_limit()
    store = writable_store() if dry_run else store_to_change("warm the cache")
    needs, lines = _surveyed(manifest, arch, jobs, progress, general)
    warming = _Warming(needs, _builds(needs, executor, dry_run), store, dry_run)
    if not dry_run:
        store.require_trust(store.root)
        if executor is None:
            with parallel.process_pool(jobs) as pool:
                warming.compile_missing(pool, False, progress)
        else:
            warming.compile_missing(executor, True, progress)
        warming.finish(lines, limit)
    return WarmReport(list(warming.outcomes.values()))


def _surveyed(manifest: Any, arch: Any, jobs: int, progress: bool | None, general: bool) -> Survey:
    entries, targets = read_manifests(manifest), targets_of(arch)
    if not entries:
        raise ArgumentError("the manifest has no entries, so there is nothing to warm")
    if all(entry.arch for entry in entries):
        listed = list(dict.fromkeys(str(entry.arch) for entry in entries))
        if absent := [target.name for target in targets if target.name not in listed]:
            raise ArgumentError(f"the registry has no kernel for {absent[0]}, only for {listed}")
    return survey(entries, targets, jobs, progress, general)


def _builds(needs: Needs, executor: Executor | None, dry_run: bool) -> dict[str, str | None]:
    """Of the compiler for each architecture. A dry run can do without one."""
    builds: dict[str, str | None] = {}
    for arch in dict.fromkeys(arch for arch, _ in needs.kernels):
        try:
            asked = executor and executor.submit(compiler_build, arch)
            builds[arch] = asked.result() if asked else compiler_build(arch)
        except CompileError:
            if not dry_run:
                raise
            builds[arch] = None
    return builds


class _Warming:
    def __init__(
        self, needs: Needs, builds: dict[str, str | None], store: Store, dry_run: bool
    ) -> None:
        self._builds, self._store, self._dry_run = builds, store, dry_run
        self.outcomes: dict[tuple[str, str], Warmed] = {}
        self._missing: list[Need] = []
        self._paths: set[Path] = set()
        for need in needs.kernels.values():
            kernel, arch = need.kernel, need.target.name
            hash = kernel.hash(need.target)
            status = "cached" if self._is_cached(arch, hash) else "missing"
            self.outcomes[arch, hash] = Warmed(kernel.id, kernel.op, arch, hash, status, need.place)
            self._missing += [need] * (status == "missing")

    def compile_missing(self, executor: Executor, is_remote: bool, progress: bool | None) -> None:
        jobs = [need.kernel.job(need.target, as_line(need.call)) for need in self._missing]
        for job in jobs if is_remote else []:
            announce(job, str(self._builds[job.arch]))
        function = compile_elsewhere if is_remote else self._compile_here
        parallel.run_all(executor, function, jobs, self._note, progress)

    def finish(self, lines: list[str], limit: int) -> None:
        """A sound manifest is kept whole, since a later release may need more of its calls."""
        forget_choices()
        data = "".join(f"{line}\n" for line in lines).encode()
        failed = any(each.error for each in self.outcomes.values())
        if not failed and not self._store.has_sound(name := names.manifest_name(data)):
            self._store.write([(name, data)])
        files = eviction.least_recently_used_first(self._store)
        if (needed := sum(status.st_size for path, status in files if path in self._paths)) > limit:
            raise CacheError(
                f"the manifest's kernels take {format_bytes(needed)}, and the next compile would "
                f"evict some; raise CKJIT_CACHE_MAX_SIZE from {format_bytes(limit)}"
            )
        eviction.trim(self._store, limit, self._paths)

    def _is_cached(self, arch: str, hash: str) -> bool:
        entry = lookup.on_disk(arch, hash, self._builds[arch], uses=not self._dry_run)
        remote = None if entry or self._dry_run else named_remote()
        if remote and (entry := remote.entry(arch, hash, self._builds[arch])):
            self._store.put(entry)
            lookup.counters.remote_hits += 1
        if entry:
            self._paths.add(self._store.root / names.entry_name(entry))
        return entry is not None

    def _compile_here(self, job: Job) -> bytes | None:
        """Keeps it at once, so that Ctrl-C loses nothing that has been compiled."""
        with self._store.turn_to_compile(job.arch, job.hash):
            if self._is_cached(job.arch, job.hash):
                self._set(job, "cached")
            else:
                announce(job, str(self._builds[job.arch]))
                self._keep(job, build(job))
        return None

    def _note(self, job: Job, done: Future[bytes | None]) -> None:
        # Raised here, an error would make a cycle with `done` and every caller's frame.
        if isinstance(error := done.exception(), CacheError):
            raise CacheError(*error.args)
        if isinstance(error, CompileError):
            self._set(job, "failed", str(error))
        elif isinstance(error, Exception):  # An executor has its own, such as a lost worker.
            self._set(job, "failed", f"{job.id}: {error!r}")
        elif data := done.result():
            try:
                self._keep(job, entry_format.decode(data))
            except entry_format.Damaged as damage:
                self._set(job, "failed", f"{job.id}: the worker's answer is unsound: {damage}")

    def _keep(self, job: Job, entry: entry_format.Entry) -> None:
        self._store.put(entry)
        self._paths.add(self._store.root / names.entry_name(entry))
        lookup.counters.compiles += 1
        self._set(job, "compiled")

    def _set(self, job: Job, status: str, error: str | None = None) -> None:
        key = job.arch, job.hash
        self.outcomes[key] = self.outcomes[key]._replace(status=status, error=error)


def compile_elsewhere(job: Job) -> bytes | None:
    """What an executor's worker runs. It reads and writes no cache."""
    return entry_format.encode(build(job))
