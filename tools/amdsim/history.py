"""What the stand-in library last did in this process, for tests and tools to look at."""

from dataclasses import dataclass

from amdsim.launch import Launch


@dataclass
class History:
    fault: str | None = None
    launch: Launch | None = None
    launches: int = 0


HISTORY = History()


def last_fault() -> str | None:
    """Why the latest HIP call that failed did so."""
    return HISTORY.fault


def last_launch() -> Launch | None:
    """The latest kernel that ran to its end."""
    return HISTORY.launch


def launch_count() -> int:
    return HISTORY.launches
