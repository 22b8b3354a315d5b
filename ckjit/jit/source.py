"""Turns a template's text and parameters into the source that a compiler sees."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice

from ckjit.errors import ArgumentError
from ckjit.jit.includes import COMMENT, LITERAL, Headers, kernel_sources, plain_name
from ckjit.support.deferred import hashlib, json, pathlib

_PRELUDE = '#include "common/prelude.h"\n#include "common/signature.h"\n'
_STANDARD_NAMES = '#include "common/standard_names.h"\n'
_GUARDED_NAME = r"#ifndef (\w+)"
# A name after a type. A variable called max shadows ours, so lower-case ones must be functions.
_DECLARED_NAME = (
    r"\b(?:define[ \t]+\w+|return|else|case|\w+[ \t]+(?=(\w+_t|uint|[A-Z]\w*)\s*[;={]|(\w+)\s*\())"
)
_NOT_CODE = re.compile(f"{COMMENT}|{LITERAL}", re.DOTALL)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_TOKEN = re.compile(f"({_WORD.pattern}|{_NOT_CODE.pattern})", re.DOTALL)
_GLOBAL = re.compile(r"\b__global__\b")
_NAME_BEFORE_BRACKET = re.compile(r"\b(\w+)\s*\(|[;{()]")
_EXTERN_C = re.compile(r'extern\s*"C"\s*(void\s+)?\Z')
_TEMPLATE_HEAD = re.compile(r"\btemplate\s*<([^;{}]*)>\s*(void\s+)?\Z")
_HEAD_PARAMETER = re.compile(r"(\w+)\s*(?:=\s*(.+?))?\s*\Z", re.DOTALL)
_DYNAMIC_SHARED = (
    r"\bextern\s+__shared__\s+(?:(?:__align__|alignas)\s*\(\w+\)\s*)?"
    r"([\w:<>, ]{1,200}?)\s+(\w+)\s*\[\s*\]"
)
_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__", "__attribute__"}
_ATTRIBUTES |= {"CKJIT_BLOCK_OF", "CKJIT_BLOCKS_OF", "CKJIT_BLOCK_OF_LOADS"}
_OTHER_SPACE, _INVISIBLE = r"[^\S\0-\x7f]", "[\u00ad\u200b-\u200f\u2060\ufeff]"
_ONE_THREAD = "CKJIT_BLOCK_OF_LOADS(1)"
_LOOK_BACK = 4096
MAX_KERNELS = 10_000


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def words_in(text: str) -> set[str]:
    """The names in its code, outside comments and literals."""
    return set(_WORD.findall(_code_only(text)))


def with_plain_spaces(text: str) -> str:
    """Outside literals. Text copied from a page brings spaces that look alike and are not."""
    if text.isascii():
        return text
    pieces = re.split(f"({LITERAL})", text)
    pieces[::2] = [re.sub(_INVISIBLE, "", re.sub(_OTHER_SPACE, " ", it)) for it in pieces[::2]]
    return "".join(pieces)


class TemplateText:
    """A template's text, with its kernel and its headers found."""

    def __init__(
        self,
        text: str,
        filename: str,
        folder: pathlib.Path | None,
        kernel: str | None,
        own_headers: Mapping[str, str] | None = None,
    ) -> None:
        """`own_headers` are those of an earlier TemplateText, whose `text` this is."""
        self.filename = plain_name(filename)
        headers = Headers()
        headers.gather(_PRELUDE + _STANDARD_NAMES, kernel_sources())
        guards = list(headers.texts.values())
        self.text = text = headers.gather(text, folder)
        for name, header in (own_headers or {}).items():
            headers.adopt(name, header)
        self.headers, self.own_headers = headers.texts, headers.own
        self.hash = digest(text, self.headers)

        code = _code_only(text)
        self.symbol, start = _find_kernel(code, kernel)
        self.is_built_in = bool(folder and folder.is_relative_to(kernel_sources()))
        own_code = [] if self.is_built_in else [code, *map(_code_only, self.own_headers.values())]
        self._prelude = _PRELUDE + _standard_names_beside(own_code, guards)
        self.defaults: dict[str, str | None] = {}
        """The parameters in the kernel's `template <...>` head, if it has one."""
        halves = self._split_at_kernel(text, code[:start])
        self._before, self._from_kernel = map(_TOKEN.split, halves)
        self.words = {*self._before[1::2], *self._from_kernel[1::2], *self.defaults}
        """Its names, and also its comments and literals, each whole."""

    def specialize(self, parameters: dict[str, str], platform: str, symbol: str) -> str:
        """`symbol` is the name that the kernel gets."""
        # Above the kernel, a name in its template head belongs to some other template.
        outside = {name: value for name, value in parameters.items() if name not in self.defaults}
        text = _substitute(self._before, outside) + _substitute(
            self._from_kernel, {self.symbol: symbol} | parameters
        )
        prelude, ending = self._prelude, f"CKJIT_SIGNATURE({symbol})\n"
        if platform == "cpu":
            pointer = r"auto* \2 = (\1*)ckjit::cpu::block->dynamic_shared"
            text = re.sub(_DYNAMIC_SHARED, pointer, text)
            ending += f"CKJIT_CPU_ENTRY({symbol})\n"
            if self.is_built_in and _ONE_THREAD in text:
                prelude = f"#define CKJIT_ONE_THREAD\n{prelude}"
        return f'{prelude}#line 1 "{self.filename}"\n{text}\n{ending}'

    def _split_at_kernel(self, text: str, code: str) -> tuple[str, str]:
        """Makes the kernel an ordinary function with an unmangled name, on the same lines.

        `code` is that of the text before its `__global__`.
        """
        start = len(code)
        nearby = max(0, start - _LOOK_BACK)
        if _EXTERN_C.search(text, nearby, start):
            return text[:start], text[start:]
        if head := _TEMPLATE_HEAD.search(code, nearby):
            declarations = re.sub(COMMENT, " ", text[slice(*head.span(1))], flags=re.DOTALL)
            for declared in filter(None, map(_HEAD_PARAMETER.search, declarations.split(","))):
                self.defaults[declared[1]] = declared[2]
            lines = "\n" * head[0].count("\n")
            return text[: head.start()] + lines, f'extern "C" {head[2] or ""}{text[start:]}'
        if code.rstrip().endswith("void"):
            start = code.rindex("void")
        return text[:start], f'extern "C" {text[start:]}'


def _standard_names_beside(own_code: list[str], headers: list[str]) -> str:
    """C++ that includes the standard names, but for those that this code declares itself."""
    if not own_code:
        return _STANDARD_NAMES
    offered = {name for header in headers for name in re.findall(_GUARDED_NAME, header)}
    found = (it[1] or it[2] for code in own_code for it in re.finditer(_DECLARED_NAME, code))
    hidden = sorted(offered.intersection(found))
    defining, undefining = (
        "".join(f"#{directive} {name}\n" for name in hidden) for directive in ("define", "undef")
    )
    return defining + _STANDARD_NAMES + undefining


def _code_only(text: str) -> str:
    """Blanks comments and literals, keeping every position and line."""

    def blank(match: re.Match[str]) -> str:
        return "\n".join([" " * len(line) for line in match[0].split("\n")])

    return _NOT_CODE.sub(blank, text)


def _substitute(tokens: list[str], parameters: dict[str, str]) -> str:
    return "".join(map(parameters.get, tokens, tokens))


def _find_kernel(code: str, wanted: str | None) -> tuple[str, int]:
    """The kernel's name, and where its `__global__` stands."""
    kernels: dict[str, int] = {}
    starts = [each.start() for each in islice(_GLOBAL.finditer(code), MAX_KERNELS + 1)]
    if len(starts) > MAX_KERNELS:
        raise ArgumentError(f"source has more than the limit of {MAX_KERNELS:,} `__global__`s")
    for start, following in zip(starts, [*starts[1:], len(code)], strict=False):
        if name := _declared_name(code[start : min(following, start + _LOOK_BACK)]):
            kernels.setdefault(name, start)
    if not kernels:
        raise ArgumentError("source has no kernel; define a `__global__ void name(...)` function")
    if wanted is None and len(kernels) == 1:
        (wanted,) = kernels
    if wanted not in kernels:
        raise ArgumentError(f"kernel is {wanted!r}; name one of the source's: {', '.join(kernels)}")
    return wanted, kernels[wanted]


def _declared_name(declaration: str) -> str | None:
    """The first name before a bracket that is neither an attribute nor inside one."""
    depth = 0
    for match in _NAME_BEFORE_BRACKET.finditer(declaration):
        if not depth and match[0] != "(" and match[1] not in _ATTRIBUTES:
            return match[1]
        depth += match[0].count("(") - match[0].count(")")
    return None
