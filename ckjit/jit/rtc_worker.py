"""A script that runs hiprtc or NVRTC once, so that a crash ends this process and not the caller.

The request is JSON on standard input. The code object goes to the file that it names, and the log
to standard error. It imports nothing of ckjit, which would bring NumPy's start-up time with it.
"""

import ctypes
import json
import os
import sys
from typing import Any


def load_hiprtc(library: str) -> Any:
    from rocm.bindings.util import paths

    # hip-python has no setting for this, and asks the function at its first call.
    paths.get_library_path = lambda *_: os.fsencode(library)
    from rocm.bindings import hiprtc

    return hiprtc


def load_nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


def compile_request(request: dict[str, Any]) -> bytearray:
    api = request["api"]
    # Once loaded, these are what any later request by name gets, cuda-bindings' too.
    for library in request["libraries"]:
        ctypes.CDLL(library)
    module = load_hiprtc(request["libraries"][0]) if api == "hiprtc" else load_nvrtc()

    def call(function: str, *arguments: Any) -> Any:
        status, *results = getattr(module, api + function)(*arguments)
        if int(status) != 0:
            sys.exit(f"{api}{function}: {status.name}")
        return results[0] if results else None

    def fetch(what: str) -> bytearray:
        buffer = bytearray(max(1, call(f"Get{what}Size", program)))
        call(f"Get{what}", program, buffer)
        return buffer

    names = [name.encode() for name in request["headers"]]
    # hiprtc refuses an empty header.
    texts = [text.encode() or b"\n" for text in request["headers"].values()]
    flags = [flag.encode() for flag in request["flags"]]
    if api == "nvrtc" and tuple(module.nvrtcVersion()[1:]) >= (12, 9):
        flags.append(b"--no-cache")  # Its own cache starts the driver, and hides the log.

    source = request["source"].encode()
    program = call("CreateProgram", source, b"kernel.hip", len(names), texts, names)
    try:
        call("CompileProgram", program, len(flags), flags)
    finally:
        sys.stderr.buffer.write(fetch("ProgramLog").rstrip(b"\0"))
    return fetch("Code" if api == "hiprtc" else "CUBIN")


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["python_path"]
    try:
        code = compile_request(request)
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"cannot load {request['libraries'][0]}: {error}")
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
