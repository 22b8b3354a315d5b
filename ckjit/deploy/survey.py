"""Plans all of a manifest's calls, on several cores if they are many.

Each helper process plans a share, and reports only which of its calls needed something new. The
caller plans those few again, in order, and so finds just what it would have found alone.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ckjit.deploy.needs import Needs, visits
from ckjit.errors import ArgumentError, ArgumentTypeError, Error
from ckjit.manifest.entries import MAX_CALLS, Entry, Naming
from ckjit.runtime.discovery import default_device
from ckjit.storage.lines import as_line, from_line
from ckjit.support import parallel
from ckjit.targets import Target, find_target

# Planning so many takes longer than starting a process.
CALLS_TO_REPAY_A_HELPER = 750
_HELPER = (
    "import json, sys; task = json.load(sys.stdin); sys.path[:] = task['path']\n"
    "from ckjit.deploy.survey import scout; print(list(scout(task['work'], *task['share'])))"
)
Work = Sequence[tuple[Entry, Target]]


class Survey(NamedTuple):
    needs: Needs
    lines: list[str]
    """The manifest, as a record's lines."""


def survey(
    entries: Sequence[Entry],
    targets: Sequence[Target],
    jobs: int | None = None,
    progress: bool | None = None,
    general: bool = True,
) -> Survey:
    """With no targets: a registry's own architectures, and otherwise the default device's."""
    work: list[tuple[Entry, Target]] = []
    lines: dict[str, None] = {}
    calls = planned = 0
    for entry in entries:
        if (calls := calls + entry.nominal_count()) > MAX_CALLS:
            raise ArgumentError(
                f"{entry.place}: with this entry the manifest multiplies out to over "
                f"{MAX_CALLS:,} calls; shorten its lists or ranges"
            )
    for entry in entries:
        count = entry.count()
        for target in _targets_for(entry, targets):
            work.append((entry, target))
            lines[_line(entry)] = None
            planned += count

    helpers = min(parallel.job_count(jobs), planned // CALLS_TO_REPAY_A_HELPER)
    needs = Needs(general)
    with parallel.progress_bar("planning", planned, progress if helpers else False) as advance:
        telling = _telling_calls(work, helpers) if helpers > 1 else None
        for number, visit in enumerate(visits(work)):
            if telling is None or number in telling:
                needs.add(visit)
            advance()
    needs.check_pins()
    return Survey(needs, list(lines))


def scout(work: list[tuple[str, str]], share: int, shares: int) -> Iterator[int]:
    """A helper's job. It reports a call with a mistake too, for the caller to raise."""
    needs = Needs(with_general=True)
    whole = [(Entry(from_line(line), ""), find_target(arch)) for line, arch in work]
    for number, visit in itertools.islice(enumerate(visits(whole)), share, None, shares):
        try:
            if visit.point.ranges or needs.add(visit):
                yield number
        except Error:
            yield number
            return


def _telling_calls(work: Work, helpers: int) -> set[int]:
    task = {"path": sys.path, "work": [(_line(entry), target.name) for entry, target in work]}

    def ask(share: int) -> list[int]:
        given = json.dumps(task | {"share": (share, helpers)}, default=str)
        command = [sys.executable, "-P", "-c", _HELPER]
        ended = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
        # The status is lost where SIGCHLD is ignored.
        if ended.returncode or not ended.stdout.endswith("]\n"):
            raise Error(f"a process that was planning the manifest failed:\n{ended.stderr}")
        numbers: list[int] = json.loads(ended.stdout.splitlines()[-1])
        return numbers

    with parallel.process_pool(helpers) as pool:
        return set(itertools.chain(*pool.map(ask, range(helpers))))


def _targets_for(entry: Entry, targets: Sequence[Target]) -> Sequence[Target]:
    if entry.arch is None:
        return targets or [default_device().target]
    own = find_target(entry.arch)
    return [own] if own in targets or not targets else []


def _line(entry: Entry) -> str:
    with Naming(entry.place):
        try:
            return as_line(entry.table)
        except (TypeError, ValueError, RecursionError) as error:
            raise ArgumentTypeError(
                f"it may hold text, numbers, lists and tables: {error}"
            ) from None
