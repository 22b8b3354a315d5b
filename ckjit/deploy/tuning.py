"""Tunes every call of a manifest."""

import itertools
import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckjit.arrays.call import Call
from ckjit.core.operation import Request
from ckjit.core.spec import Spec
from ckjit.core.tables import read_arguments
from ckjit.errors import ArgumentError, CompileError, DeviceError
from ckjit.launch import winners
from ckjit.manifest.entries import TEMPLATE, Entry, Naming
from ckjit.manifest.files import read_manifests
from ckjit.ops.catalogue import find_operation
from ckjit.runtime.device import Device
from ckjit.storage.lines import Table
from ckjit.storage.store import store_to_change
from ckjit.support import parallel
from ckjit.tuning.timing import StreamConfig, checked_config
from ckjit.tuning.tuner import Tuner

MAX_TUNED_CALLS = 100_000


class TunedCall(NamedTuple):
    """One distinct problem of a manifest."""

    entry: str
    """The first of the manifest's that has it."""
    call: Table
    status: str
    """tuned, kept from an earlier run, or failed."""
    instance: str | None = None
    seconds: float = 0.0
    default_seconds: float = 0.0
    error: str | None = None


@dataclass
class TuningReport:
    """Every problem of the manifest. It is sized, and prints as their count and the gain."""

    card: str
    calls: list[TunedCall] = field(default_factory=list)

    @property
    def gain(self) -> float:
        """The geometric mean of the default's time over the winner's."""
        timed = [each for each in self.calls if each.seconds and each.default_seconds]
        return statistics.geometric_mean([it.default_seconds / it.seconds for it in timed] or [1])

    @property
    def failed(self) -> int:
        """How many could not be compiled or run."""
        return sum(each.status == "failed" for each in self.calls)

    def __len__(self) -> int:
        return len(self.calls)

    def __str__(self) -> str:
        tuned, kept = (sum(it.status == each for it in self.calls) for each in ("tuned", "kept"))
        failed = f", {self.failed} failed" * bool(self.failed)
        return (
            f"{len(self)} calls on {self.card}: {tuned} tuned, {kept} already tuned{failed}. "
            f"The winners are {self.gain:.2f} x as fast as the defaults, in the geometric mean"
        )


def tune_manifest(
    manifest: Any,
    *,
    again: bool = False,
    config: StreamConfig | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
) -> TuningReport:
    """Tunes each call of a manifest, which is given as to `warm`, on the default device.

    Of a range it tunes the ends and the powers of two. Each winner is kept at once, and a call that
    has one for this card is passed over unless `again`, so a stopped run can be resumed. Pinned
    calls and templates are left out. A call that fails is reported, and the others go on.
    """
    config, stream = (None, None) if config is None else checked_config(config, None)
    jobs, device = parallel.job_count(jobs), Call({}, stream).device
    store_to_change("tune")
    work = _distinct_calls(manifest, device)
    report, seen = TuningReport(device.card), set()
    with parallel.progress_bar("tuning", len(work), progress) as advance:
        for spec, (request, place, table) in work.items():
            earlier = winners.latest_by_card(spec).get(device.card)
            if not (earlier and earlier.path in seen):  # Two calls may be one problem.
                is_new = again or not earlier
                try:
                    if is_new:
                        Tuner(spec, request.scalars, Call({}, stream), False).run(
                            None, config, jobs
                        )
                except (CompileError, DeviceError, MemoryError) as error:
                    report.calls.append(TunedCall(place, table, "failed", error=str(error)))
                else:
                    result, _, path = winners.latest_by_card(spec)[device.card]
                    outcome = result.instance, result.seconds, result.default_seconds
                    report.calls.append(
                        TunedCall(place, table, "tuned" if is_new else "kept", *outcome)
                    )
                    seen.add(path)
            advance()
    return report


def _distinct_calls(manifest: Any, device: Device) -> dict[Spec, tuple[Request, str, Table]]:
    """All are checked before any is tuned."""
    found: dict[Spec, tuple[Request, str, Table]] = {}
    entries = [it for it in read_manifests(manifest) if it.op != TEMPLATE]
    tables: list[tuple[Entry, Table]] = []
    for entry in entries:
        with Naming(entry.place):
            room = MAX_TUNED_CALLS + 1 - len(tables)
            tables += [(entry, it.table) for it in itertools.islice(entry.points_to_tune(), room)]
            if len(tables) > MAX_TUNED_CALLS:
                raise ArgumentError(
                    f"with this entry there are over {MAX_TUNED_CALLS:,} calls to tune"
                )
    for entry, table in tables:
        with Naming(entry.place):
            operation = find_operation(entry.op)
            request = operation.bind(read_arguments(operation, table, device.target))
            spec = Spec.of(request, device.target, device.card)
            if any(each.size for each in spec.results.values()) and not table.get("instance"):
                found.setdefault(spec, (request, entry.place, table))
    if not found:
        raise ArgumentError(
            "the manifest has no call to tune; pinned calls and templates have none"
        )
    return found
