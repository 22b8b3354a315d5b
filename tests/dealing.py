"""Thins out the operations' tests, whose time is nearly all the compilers'."""

from collections import defaultdict

from tests.support import FIBERS, SIMULATED

ALWAYS = "gfx942"
DEALT = ("tests/ops/", "tests/dispatch/", "tests/test_examples.py")
ON_ONE_DEVICE = ("tests/deploy/test_never_miss.py", "tests/ops/test_rounding.py")
"""These repeat one check over every sample call, so gfx942 too only takes its turn."""
_RIVALS = {"cpu", FIBERS, *SIMULATED} - {ALWAYS}


def left_out(items):
    """A case that gfx942 runs is dealt to one other simulated card or the cpu, in turn."""
    cases = defaultdict(dict)
    for item in items:
        is_dealt = item.nodeid.startswith(DEALT + ON_ONE_DEVICE) and "device" in item.fixturenames
        if is_dealt and not item.get_closest_marker("every_card"):
            others = {name: repr(it) for name, it in item.callspec.params.items()}
            others.pop("device")
            case = item.nodeid.partition("[")[0], *others.values()
            cases[case][item.callspec.params["device"]] = item
    surplus = set()
    for turn, runs in enumerate(each for each in cases.values() if ALWAYS in each):
        rivals = [it for name, it in runs.items() if name in _RIVALS]
        if not rivals:
            continue
        if rivals[0].nodeid.startswith(ON_ONE_DEVICE):
            rivals.append(runs[ALWAYS])
        # Plain alternation would tie a device to one value of a parameter that has two.
        surplus |= set(rivals) - {rivals[(turn + turn // len(rivals)) % len(rivals)]}
    return surplus
