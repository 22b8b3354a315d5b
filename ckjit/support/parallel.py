"""Many compiles at once, behind a progress bar."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import TypeVar

from ckjit.errors import ArgumentError

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_JOBS = 1024
# Each compiler takes some hundreds of MB, and a container may show cores that it cannot use.
_MOST_JOBS_BY_DEFAULT = 32


def job_count(jobs: object) -> int:
    if jobs is None:
        return min(len(os.sched_getaffinity(0)), _MOST_JOBS_BY_DEFAULT)
    if type(jobs) is not int or not 1 <= jobs <= MAX_JOBS:
        raise ArgumentError(f"jobs is {jobs!r}; give a number of processes, from 1 to {MAX_JOBS}")
    return jobs


@contextmanager
def process_pool(jobs: int) -> Iterator[Executor]:
    """Threads are enough, since each only waits for a process of its own, such as a compiler."""
    pool = ThreadPoolExecutor(jobs, "ckjit")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(
    executor: Executor,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    on_done: Callable[[Item, Future[Result]], None],
    progress: bool | None,
) -> None:
    """An error in `on_done`, or Ctrl-C, cancels what has not started."""
    pending: dict[Future[Result], Item] = {}
    try:
        with progress_bar("compiling", len(items), progress) as advance:
            for item in items:
                pending[executor.submit(function, item)] = item
            for future in as_completed(list(pending)):
                on_done(pending.pop(future), future)
                advance()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def progress_bar(label: str, total: int, shown: bool | None) -> Iterator[Callable[[], None]]:
    """On standard error. With None, only if that is a terminal."""
    if not total or not (sys.stderr.isatty() if shown is None else shown):
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(label, *columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)
