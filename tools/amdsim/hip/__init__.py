"""The stand-in HIP runtime. The C shim sends every call to `call`."""

import sys
import threading

from amdsim.hip import device_api, graph_api, memory_api, module_api, stream_api
from amdsim.hip.errors import Code, HipError
from amdsim.hip.exports import EXPORTS
from amdsim.hip.state import THREAD
from amdsim.history import HISTORY

# Importing the API modules fills EXPORTS.
__all__ = ["EXPORTS", "call", "device_api", "graph_api", "memory_api", "module_api", "stream_api"]

# Re-entrant, because the garbage collector may free device memory in the middle of a launch.
_lock = threading.RLock()


def call(name: str, arguments_address: int) -> int:
    export = EXPORTS[name]
    with _lock:
        try:
            return int(export.function(*export.read_arguments(arguments_address)) or 0)
        except HipError as error:
            return _fail(name, error.code, str(error))
        except Exception as error:
            # The shim prints the traceback.
            _fail(name, Code.hipErrorUnknown, f"the simulator failed: {error!r}")
            raise


def _fail(name: str, code: Code, explanation: str) -> int:
    THREAD.last_error = code
    HISTORY.fault = f"{name}: {code.name}: {explanation}"
    print(f"amdsim: {HISTORY.fault}", file=sys.stderr, flush=True)
    return int(code)
