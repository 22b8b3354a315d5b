"""The files that a compiler may find by itself, beside the headers that it is handed.

No compiler is asked, so a machine without one computes the same key. Every file that a name could
mean counts, even under an #if that is false: one too many costs a compile, and one too few a stale
kernel.
"""

# Path's methods raise on names that no file can have.
# ruff: noqa: PTH112, PTH113, PTH118, PTH120, PTH123
import hashlib
import os
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextlib import suppress

from ckjit.errors import ArgumentError
from ckjit.jit.compilers import named_system_compiler, option_variables
from ckjit.jit.includes import COMMENT, LITERAL, MAX_SOURCE_BYTES, Uncacheable
from ckjit.jit.source import digest

MAX_FILES, MAX_BYTES = 20_000, 2**30

_FOLDER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_NOT_CODE = re.compile(f"({COMMENT})|{LITERAL}", re.DOTALL)
_NAME = r'"([^"\n]+)"|<([^>\n]{1,4096})>'
_DIRECTIVE = re.compile(
    r"^[^\S\n]*(?:#|%:)[^\S\n]*(include_next|include|import|embed|define)\b(.*)", re.MULTILINE
)
_MENTION = re.compile(rf'__has_include\w*\s*\(\s*(?:{_NAME})|\.inc(?:bin|lude)\s*\\"([^"\\\n]+)')
_OPTION_BEFORE_PATH = re.compile(r"\A(?:-[ILB]|-i(?:system|quote|dirafter|nclude|macros)|@)")
_FILE_OF_FLAGS = ("@", "-Wp,@", "--config", "--options-file", "-optf")


def hash_of_found(
    texts: Iterable[str], handed: Collection[str], flags: list[str], platform: str
) -> str:
    """Of what these texts and flags lead to, wherever it lies. `handed` names the given headers."""
    search = _Search(handed)
    for variable in _FOLDER_VARIABLES:
        search.folders += filter(None, os.environ.get(variable, "").split(os.pathsep))
    search.add_flags(_words(option_variables()))
    if platform == "cpu":
        search.add_flags(named_system_compiler()[1:])
    search.add_flags(flags)
    if platform == "cpu":
        search.folders.append("/usr/local/include")
    for text in texts:
        search.scan(text, "")
    return digest(search.run())


class _Search:
    def __init__(self, handed: Collection[str]) -> None:
        self.folders: list[str] = []
        self._handed = handed
        self._wanted: deque[tuple[str, str]] = deque()
        """Each name, with the folder of the file that has it."""
        self._macros: dict[str, set[str]] = defaultdict(set)
        self._computed: dict[tuple[str, str], None] = {}
        self._hashes: dict[str, str] = {}
        self._bytes = 0
        self._flag_files: set[str] = set()

    def add_flags(self, flags: Iterable[str]) -> None:
        """Any part of a flag may be a path. The compilers' options are too many to know."""
        previous = ""
        for flag in flags:
            if macro := re.fullmatch(r"(?:-D|--define-macro=)?\s*(\w+)=(.*)", flag, re.DOTALL):
                self._macros[macro[1]].add(macro[2].strip())
            if flag.startswith(("-D", "-U")):
                continue
            if flag.startswith("-l"):
                self._wanted += [(f"lib{flag[2:]}.{kind}", "") for kind in ("so", "a")]
            for part in dict.fromkeys([flag, flag.partition("=")[2], *re.split("[=, ]", flag)]):
                path = _OPTION_BEFORE_PATH.sub("", part).strip()
                if os.path.isdir(path):
                    self.folders.append(path)
                elif path:
                    self._wanted.append((path, ""))
                if flag.startswith(_FILE_OF_FLAGS) or previous in _FILE_OF_FLAGS:
                    self._add_flags_in(path)
            previous = flag

    def _add_flags_in(self, path: str) -> None:
        if os.path.isfile(path) and path not in self._flag_files:
            self._flag_files.add(path)
            self.add_flags(_words(_text_of(path)))

    def scan(self, text: str, folder: str) -> None:
        joined = re.sub(r"\\[ \t\r]*\n", "", text)
        code = _NOT_CODE.sub(lambda found: " " if found[1] else found[0], joined)
        for directive, rest in _DIRECTIVE.findall(code):
            if directive != "define":
                self._follow(rest.strip(), folder)
            elif macro := re.match(r"\s*(\w+)(.*)", rest):
                self._macros[macro[1]].add(macro[2].strip())
        self._wanted += [("".join(names), folder) for names in _MENTION.findall(code)]

    def run(self) -> list[list[str]]:
        """Each name that means any file, then the hashes of those files, in the order of search."""
        found: list[list[str]] = []
        seen = set()
        while True:
            if not self._wanted:
                self._wanted += [each for each in self._expansions() if each not in seen]
            if not self._wanted:
                return found
            if (wanted := self._wanted.popleft()) not in seen:
                seen.add(wanted)
                name, beside = wanted
                folders = [] if name in self._handed and not beside else [beside, "", *self.folders]
                paths = dict.fromkeys(os.path.join(folder, name) for folder in folders)
                hashes = [self._hash(path) for path in paths if os.path.isfile(path)]
                found += [[name, *dict.fromkeys(hashes)]] if hashes else []

    def _follow(self, operand: str, folder: str) -> None:
        if name := re.match(_NAME, operand):
            self._wanted.append((name[1] or name[2], folder))
        else:
            self._computed[operand, folder] = None

    def _expansions(self) -> list[tuple[str, str]]:
        """Of `#include MACRO`, by every definition that has been seen."""
        names = []
        for operand, folder in self._computed:
            values = [operand]
            for value in values:
                if name := re.fullmatch(_NAME, value):
                    names.append((name[1] or name[2], folder))
                elif re.fullmatch(r"\w*", value):
                    values += sorted(self._macros[value].difference(values))
                else:
                    raise Uncacheable(
                        f"ckjit cannot tell which file `#include {operand}` means; name it in "
                        "quotes, or by a macro that is just a name in quotes"
                    )
        return names

    def _hash(self, path: str) -> str:
        if (real := os.path.realpath(path)) not in self._hashes:
            self._hashes[real] = "unreadable"
            with suppress(OSError), open(real, "rb") as file:
                self._bytes += os.fstat(file.fileno()).st_size
                if len(self._hashes) > MAX_FILES or self._bytes > MAX_BYTES:
                    raise ArgumentError(
                        f"with {path}, the files that a kernel includes are over the limit of "
                        f"{MAX_FILES:,}, or {MAX_BYTES >> 30} GiB in all"
                    )
                self._hashes[real] = hashlib.file_digest(file, "sha256").hexdigest()
            self.scan(_text_of(real), os.path.dirname(path) or ".")
        return self._hashes[real]


def _text_of(path: str) -> str:
    """A library has none."""
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(MAX_SOURCE_BYTES)
        return "" if b"\0" in data else data.decode("utf-8-sig", "surrogateescape")
    return ""


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
