"""Builds a folder that looks like ROCm: the real compiler beside the stand-in runtime."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from amdsim.cards import Card
from amdsim.hip import EXPORTS
from amdsim.hip.state import CARDS_VARIABLE

PACKAGE = Path(__file__).resolve().parent
RUNTIME = "libamdhip64.so"
MARKER = "simulated"


def environment(folder: str | os.PathLike[str], cards: Iterable[Card | str]) -> dict[str, str]:
    """Fills `folder` and returns the variables under which hip-python sees `cards`.

    They must be set before a process makes its first HIP call.
    """
    parsed = [Card.parse(card) if isinstance(card, str) else card for card in cards]
    real = Path(os.environ.get("ROCM_PATH") or "/opt/rocm").resolve()
    if not any((real / "lib").glob("libhiprtc.so*")):
        raise FileNotFoundError(f"no libhiprtc.so in {real / 'lib'}; set ROCM_PATH to a real ROCm")
    root = Path(folder).resolve()
    if any(root.glob("lib/libhiprtc.so*")) and not (root / MARKER).exists():
        raise ValueError(f"{root} holds a real ROCm; give the simulator a folder of its own")
    (root / "lib").mkdir(parents=True, exist_ok=True)
    (root / MARKER).touch()
    _link_real_files(real, root)
    _build_runtime(root / "lib" / RUNTIME)
    python_path = [str(PACKAGE.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {
        "ROCM_PATH": str(root),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, python_path))),
        "CKJIT_DEVICE": os.environ.get("CKJIT_DEVICE") or "hip",  # The system shows no such card.
        CARDS_VARIABLE: " ".join(map(str, parsed)),
    }


def _link_real_files(real: Path, root: Path) -> None:
    # hiprtc looks for its dependencies beside the link that loaded it, so every file is linked.
    for source in [*real.iterdir(), *(real / "lib").iterdir()]:
        link = root / source.relative_to(real)
        with suppress(FileExistsError):
            if source.name.startswith(f"{RUNTIME}."):
                link.symlink_to(RUNTIME)
            elif not source.name.startswith("libamdhip64."):
                link.symlink_to(source.resolve())


def _build_runtime(library: Path) -> None:
    source = (PACKAGE / "hip" / "shim.c").read_text()
    source += "".join(export.c_definition() for export in EXPORTS.values())
    source_file = library.with_suffix(".c")
    if library.exists() and source_file.exists() and source_file.read_text() == source:
        return
    # Another process may be loading or building the same file.
    partial = library.with_name(f"partial-{os.getpid()}")
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", str(partial)]
    subprocess.run(command, input=source, text=True, check=True)
    partial.replace(library)
    source_file.write_text(source)
