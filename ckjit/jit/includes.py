"""Reads a template and gathers every header that it includes."""

from __future__ import annotations

import os
import re
from collections import deque
from functools import cache

from ckjit.errors import ArgumentError, CompileError, reason
from ckjit.support.deferred import pathlib

MAX_SOURCE_BYTES = 16 * 2**20
MAX_HEADERS, MAX_HEADER_BYTES = 1000, 32 * 2**20

COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
LITERAL = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])'|\b[0-9][\w.']*"""
_INCLUDE = rf'#[ \t]*include[ \t]*"([^"\n]+)"|{COMMENT}|{LITERAL}'
# ckjit's own files name each other from the top of kernel_src, so they need no renaming.
_BUILT_IN_INCLUDE = re.compile(r'#include "([^"\n]+)"')
OWN_FOLDER = "own/"
_OWN_NAME = OWN_FOLDER + r"[0-9]{1,4}/(?!\.\.?\Z)[\w.-]{1,255}"


class Uncacheable(CompileError):
    """Only a preprocessor could tell which files a kernel includes."""


@cache
def kernel_sources() -> pathlib.Path:
    """Inside the package in a wheel; beside it in a checkout."""
    package = pathlib.Path(__file__).resolve().parent.parent
    inside = package / "kernel_src"
    return inside if inside.is_dir() else package.parent / "kernel_src"


def read_source(path: pathlib.Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)  # A device or a pipe has no size to ask for.
        if len(data) > MAX_SOURCE_BYTES:
            raise ArgumentError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES} bytes")
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {reason(error)}") from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{path} is not UTF-8 text; save it as UTF-8") from None


class Headers:
    """The headers of one template, under names that do not depend on where anything is installed.

    Every quoted include counts, even under an #if that is false. One that is found nowhere is left
    for the compiler, and for `dependencies`.
    """

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._names: dict[pathlib.Path, str] = {}
        self._unread: deque[pathlib.Path] = deque()
        self._unread_built_in: list[str] = []
        self._own_names: list[str] = []
        self._own_bytes = 0

    @property
    def own(self) -> dict[str, str]:
        """Those that are not ckjit's."""
        return {name: self.texts[name] for name in self._own_names}

    def adopt(self, name: str, text: str) -> None:
        """Takes in one of another's `own`."""
        if not re.fullmatch(_OWN_NAME, name, re.ASCII) or len(self._own_names) == MAX_HEADERS:
            raise ArgumentError(f"the header {name!r} is not named as in a record, own/N/NAME")
        self._count(len(text))
        self._own_names.append(name)
        self.texts[name] = self.gather(text, None)

    def gather(self, source: str, folder: pathlib.Path | None) -> str:
        """Returns `source` with its includes renamed to keys of `texts`."""
        if folder and folder.is_relative_to(kernel_sources()):
            renamed = source
            self._unread_built_in += _BUILT_IN_INCLUDE.findall(source)
        else:
            renamed = self._rename_includes(source, folder)
        while self._unread:
            path = self._unread.popleft()
            self.texts[self._names[path]] = self._rename_includes(read_source(path), path.parent)
        while self._unread_built_in:
            if (name := self._unread_built_in.pop()) not in self.texts:
                self.texts[name] = _built_in_header(name)
                self._unread_built_in += _BUILT_IN_INCLUDE.findall(self.texts[name])
        return renamed

    def _rename_includes(self, source: str, folder: pathlib.Path | None) -> str:
        def rename(match: re.Match[str]) -> str:
            for root in (folder, kernel_sources()) if match[1] else ():
                if root and os.path.isfile(root / match[1]):  # noqa: PTH113 (Path's may raise)
                    return f'#include "{self._name((root / match[1]).resolve())}"'
            return match[0]

        return re.sub(_INCLUDE, rename, source, flags=re.DOTALL)

    def _name(self, path: pathlib.Path) -> str:
        if path.is_relative_to(kernel_sources()):
            self._unread_built_in.append(path.relative_to(kernel_sources()).as_posix())
            return self._unread_built_in[-1]
        if path not in self._names:
            if len(self._own_names) == MAX_HEADERS:
                raise ArgumentError(f"a template may include at most {MAX_HEADERS} headers")
            self._count(min(path.stat().st_size, MAX_SOURCE_BYTES))
            self._names[path] = f"{OWN_FOLDER}{len(self._own_names)}/{plain_name(path.name)}"
            self._own_names.append(self._names[path])
            self._unread.append(path)
        return self._names[path]

    def _count(self, size: int) -> None:
        self._own_bytes += size
        if self._own_bytes > MAX_HEADER_BYTES:
            raise ArgumentError(
                f"a template's headers are over the limit of {MAX_HEADER_BYTES >> 20} MiB in all"
            )


@cache
def _built_in_header(name: str) -> str:
    """Without read_source's checks, which over two dozen headers are felt in a first call."""
    with open(f"{kernel_sources()}/{name}", encoding="utf-8") as file:  # noqa: PTH123
        return file.read()


def plain_name(filename: str) -> str:
    """A file name that is safe between quotes in C++."""
    return re.sub(r"[^\w.-]", "_", filename, flags=re.ASCII)
