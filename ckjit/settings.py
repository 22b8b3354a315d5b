"""The environment variables, read when they are needed."""

import os
from pathlib import Path

from ckjit.errors import unknown_choice

_FROZEN = {"1": True, "true": True, "strict": True, "0": False, "false": False}


def device_name() -> str:
    return os.environ.get("CKJIT_DEVICE", "").strip()


def named_cache_folder() -> Path | None:
    folder = os.environ.get("CKJIT_CACHE_DIR")
    return _folder(folder) if folder else None


def read_only_cache_folders() -> list[Path]:
    folders = os.environ.get("CKJIT_CACHE_PATH", "").split(os.pathsep)
    return [_folder(folder) for folder in folders if folder]


def frozen() -> bool:
    given = os.environ.get("CKJIT_FROZEN", "").strip().lower() or "0"
    if given not in _FROZEN:
        raise unknown_choice("CKJIT_FROZEN", given, _FROZEN)
    return _FROZEN[given]


def _folder(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises with no home)
