"""Times a call with the device's own clock."""

import statistics
from collections.abc import Callable

from ckjit.runtime.device import DEFAULT_STREAM, Device

_BATCH_SECONDS = 2e-3
_TOTAL_SECONDS = 0.2
_MAX_BATCH = 100


def median_seconds(run: Callable[[], object], device: Device) -> float:
    """Calls are timed in batches, so that the device does not idle between them."""
    run()
    once = max(_mean_seconds(run, device, 1), 1e-6)
    batch = min(_MAX_BATCH, 1 + int(_BATCH_SECONDS / once))
    batches = int(_TOTAL_SECONDS / max(once, _BATCH_SECONDS))
    if batches == 0:
        return once
    return statistics.median(_mean_seconds(run, device, batch) for _ in range(batches))


def _mean_seconds(run: Callable[[], object], device: Device, calls: int) -> float:
    start = device.record_event(DEFAULT_STREAM)
    for _ in range(calls):
        run()
    end = device.record_event(DEFAULT_STREAM)
    seconds = device.seconds_between(start, end)
    device.destroy_event(start)
    device.destroy_event(end)
    return seconds / calls
