"""The names of a cache's files, which a bundle's members share."""

import re

from ckjit.storage import entry, tuned
from ckjit.storage.entry import Damaged, Summary
from ckjit.storage.tuned import TuningResult
from ckjit.support.deferred import hashlib

KERNELS, TUNING, MANIFESTS, LOCKS = FOLDERS = ("kernels", "tuning", "manifests", "locks")

_ARCH, _HASH = "(?:cpu|gfx[0-9a-f]{3,4}|sm_[0-9]{2,3})", "[0-9a-f]{32}"
_FOLDER_PARTS = {
    KERNELS: (_ARCH, "[0-9a-f]{2}"),
    TUNING: (_ARCH, "[a-z_]{1,40}", "[0-9]{1,40}"),
    MANIFESTS: (),
    LOCKS: (),
}
_FILES = {
    KERNELS: rf"{_HASH}-\w{{1,64}}\.ckjit",
    TUNING: rf"{_HASH}\.json",
    MANIFESTS: rf"{_HASH}\.jsonl",
    LOCKS: rf"{_ARCH}-{_HASH}\.lock",
}
UNFINISHED = r"[0-9a-f]{16}\.ckjit-tmp"


def folder_patterns(kind: str) -> tuple[str, ...]:
    """For each level below the folder `kind`."""
    return _FOLDER_PARTS[kind]


def file_pattern(kind: str) -> str:
    return _FILES[kind]


def kind_of(name: str) -> str | None:
    """None for a name that ckjit never gives."""
    kind = name.partition("/")[0]
    if kind not in _FILES:
        return None
    pattern = "/".join([kind, *_FOLDER_PARTS[kind], _FILES[kind]])
    return kind if re.fullmatch(pattern, name, re.ASCII) else None


def kernel_name(arch: str, hash: str, compiler_build: str) -> str:
    # The compiler comes last, so that a machine without one can search by the rest.
    return f"{KERNELS}/{arch}/{hash[:2]}/{hash}-{compiler_build}.ckjit"


def entry_name(summary: Summary) -> str:
    return kernel_name(summary.arch, summary.hash, summary.compiler_build)


def tuning_folder(arch: str, op: str, elements: int) -> str:
    return f"{TUNING}/{arch}/{op}/{elements}"


def tuning_name(result: TuningResult, data: bytes) -> str:
    return f"{tuning_folder(result.arch, result.op, result.elements)}/{_checksum(data)}.json"


def manifest_name(data: bytes) -> str:
    return f"{MANIFESTS}/{_checksum(data)}.jsonl"


def check(name: str, data: bytes) -> None:
    """Raises Damaged unless the bytes are whole, and belong under this name."""
    kind = kind_of(name)
    if kind == KERNELS:
        if entry_name(entry.decode(data)) != name:
            raise Damaged("it holds another kernel")
    elif name != (tuning_name(tuned.decode(data), data) if kind == TUNING else manifest_name(data)):
        raise Damaged("its checksum does not match")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
