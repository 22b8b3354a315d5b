"""A script that runs hiprtc or NVRTC once, so that a crash ends this process and not the caller.

The request is JSON on standard input. The code object goes to the file that it names, and the log
to standard error. It imports neither ckjit nor the vendors' bindings, which take longer to load
than NVRTC takes over a small kernel.
"""

import ctypes
import json
import os
import sys

Strings = list[str]


class Program:
    """The two libraries have the same functions, under their own prefixes."""

    def __init__(self, api: str, libraries: Strings, source: str, headers: dict[str, str]) -> None:
        # Once loaded, the others are what the first gets when it asks for them by name.
        self._library, *_ = map(ctypes.CDLL, libraries)
        self._api, self._handle = api, ctypes.c_void_p()
        # hiprtc refuses an empty header.
        texts, names = _array([text or "\n" for text in headers.values()]), _array([*headers])
        given = source.encode(), b"kernel.hip", len(headers), texts, names
        self._call("CreateProgram", ctypes.byref(self._handle), *given)

    def compile(self, flags: Strings) -> None:
        if self._api == "nvrtc" and self._version() >= (12, 9):
            flags = [*flags, "--no-cache"]  # Its own cache starts the driver, and hides the log.
        try:
            self._call("CompileProgram", self._handle, len(flags), _array(flags))
        finally:
            sys.stderr.buffer.write(self.fetch("ProgramLog").rstrip(b"\0"))

    def fetch(self, what: str) -> bytes:
        self._call(f"Get{what}Size", self._handle, ctypes.byref(size := ctypes.c_size_t()))
        buffer = ctypes.create_string_buffer(max(1, size.value))
        self._call(f"Get{what}", self._handle, buffer)
        return buffer.raw

    def _version(self) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._library[self._api + function](*arguments):
            describe = self._library[self._api + "GetErrorString"]
            describe.restype = ctypes.c_char_p
            sys.exit(f"{self._api}{function}: {describe(status).decode()}")


def _array(texts: Strings) -> object:
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


def main() -> None:
    request = json.load(sys.stdin)
    api, libraries = request["api"], request["libraries"]
    try:
        program = Program(api, libraries, request["source"], request["headers"])
    except (AttributeError, OSError) as error:
        sys.exit(f"cannot load {libraries[0]}: {error}")
    program.compile(request["flags"])
    code = program.fetch("Code" if api == "hiprtc" else "CUBIN")
    unfinished = f"{request['output']}.unfinished"
    try:
        with open(unfinished, "wb") as file:  # noqa: PTH123 (pathlib is slow to import)
            file.write(code)
        os.rename(unfinished, request["output"])  # noqa: PTH104
    except OSError as error:
        sys.exit(f"{error}; set TMPDIR")
    sys.stderr.flush()
    os._exit(0)  # Taking the compiler's libraries down would add 25 ms.


if __name__ == "__main__":
    main()
