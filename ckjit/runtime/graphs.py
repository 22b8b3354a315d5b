"""Learns when a captured graph, and every executable made from it, has been destroyed."""

import ctypes
from ctypes import c_void_p
from functools import cache

_SEMAPHORE_BYTES = 64


class Graph:
    """The runtime posts a semaphore, which needs neither Python's lock nor a living interpreter."""

    def __init__(self) -> None:
        self._semaphore = c_void_p(_libc().malloc(_SEMAPHORE_BYTES))
        _libc().sem_init(self._semaphore, 0, 0)
        self.destructor = ctypes.cast(_libc().sem_post, c_void_p), self._semaphore
        """A host function and its argument, for the runtime to call once."""
        self._is_alive = True

    def is_alive(self) -> bool:
        if self._is_alive and _libc().sem_trywait(self._semaphore) == 0:
            self._is_alive = False
            _libc().free(self._semaphore)
        return self._is_alive


@cache
def _libc() -> ctypes.PyDLL:
    library = ctypes.PyDLL(None)
    library.malloc.restype = c_void_p
    return library
