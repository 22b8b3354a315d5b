"""The environment variables, read when they are needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TypeVar

from ckjit.errors import ArgumentTypeError, unknown_choice
from ckjit.support.deferred import pathlib

DEFAULT_CACHE_SIZE = "2GiB"
Meaning = TypeVar("Meaning")
_SWITCH = {"1": True, "true": True, "0": False, "false": False}


def device_name() -> str:
    return os.environ.get("CKJIT_DEVICE", "").strip()


def named_cache_folder() -> pathlib.Path | None:
    return _named_path("CKJIT_CACHE_DIR")


def record_file() -> pathlib.Path | None:
    return _named_path("CKJIT_RECORD")


def fallback_record_file() -> pathlib.Path | None:
    return _named_path("CKJIT_RECORD_FALLBACKS")


def read_only_cache_folders() -> list[pathlib.Path]:
    folders = os.environ.get("CKJIT_CACHE_PATH", "").split(os.pathsep)
    return [absolute_path(folder) for folder in folders if folder]


def cache_variables() -> tuple[str | None, str | None]:
    """Those that name the cache's folders, as they are."""
    return os.environ.get("CKJIT_CACHE_DIR"), os.environ.get("CKJIT_CACHE_PATH")


def remote_cache_url() -> str:
    return os.environ.get("CKJIT_CACHE_REMOTE", "").strip()


def cache_size_limit() -> int:
    """In bytes. 0 stands for none, as in ccache."""
    from ckjit.support.quantities import to_bytes

    given = os.environ.get("CKJIT_CACHE_MAX_SIZE", "").strip() or DEFAULT_CACHE_SIZE
    return to_bytes(given, "CKJIT_CACHE_MAX_SIZE") or 2**63


def trusts_any_cache() -> bool:
    return _choice("CKJIT_CACHE_TRUST", _SWITCH)


def wants_exact_memory() -> bool:
    return _choice("CKJIT_EXACT_MEMORY", _SWITCH)


def cpu_vector_bytes() -> int:
    return _choice("CKJIT_CPU_VECTOR_BYTES", {"16": 16, "32": 32, "64": 64}, "64")


def frozen() -> bool:
    return _choice("CKJIT_FROZEN", _SWITCH | {"strict": True})


def allows_fallback() -> bool:
    return _choice("CKJIT_FROZEN", _SWITCH | {"strict": False})


def names_a_compile_mode() -> bool:
    return bool(os.environ.get("CKJIT_COMPILE"))


def compiles_in_background() -> bool:
    given = os.environ.get("CKJIT_COMPILE", "").strip().lower() or "foreground"
    if given not in (choices := ("foreground", "background")):
        raise unknown_choice("CKJIT_COMPILE", given, choices)
    return given == "background" and not frozen()


def absolute_path(text: object) -> pathlib.Path:
    if not isinstance(text, str | os.PathLike):
        raise ArgumentTypeError(f"path is {text!r}; give the name of a file")
    return pathlib.Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises with no home)


def _named_path(variable: str) -> pathlib.Path | None:
    given = os.environ.get(variable)
    return absolute_path(given) if given else None


def _choice(variable: str, meanings: Mapping[str, Meaning], default: str = "0") -> Meaning:
    given = os.environ.get(variable, "").strip().lower() or default
    if given not in meanings:
        raise unknown_choice(variable, given, meanings)
    return meanings[given]
