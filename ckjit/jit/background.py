"""A bounded queue of compiles, which a few threads work through while the program goes on."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable

from ckjit.support.notices import warn_once

MOST_WAITING = 64
# The server keeps most of its cores.
MOST_AT_ONCE, CORES_TO_A_COMPILE = 4, 4
EXIT_WAIT_SECONDS = 30.0


class _Queue:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A child of a fork has neither the thread nor any use for its parent's work."""
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, Callable[[], object]] = {}
        self._taken: set[Hashable] = set()
        """Those that are being compiled, or have failed."""
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def submit(self, key: Hashable, compile: Callable[[], object]) -> None:
        """Does nothing if the queue is full, has this key, or has failed at it."""
        with self._lock:
            is_known = key in self._taken or key in self._waiting
            if self._is_closed or is_known or len(self._waiting) >= MOST_WAITING:
                return
            self._waiting[key] = compile
            affordable = max(1, len(os.sched_getaffinity(0)) // CORES_TO_A_COMPILE)
            if len(self._threads) < min(affordable, MOST_AT_ONCE):
                thread = threading.Thread(target=self._work, name="ckjit-compile", daemon=True)
                thread.start()
                self._threads.append(thread)

    def close(self) -> None:
        """Lets the current compiles finish, so that they leave no process or file behind."""
        with self._lock:
            self._is_closed, threads = True, self._threads.copy()
        deadline = time.monotonic() + EXIT_WAIT_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        lock, threads = self._lock, self._threads
        while True:
            with lock:
                if self._is_closed or not self._waiting:
                    threads.remove(threading.current_thread())
                    return
                self._taken.add(key := next(iter(self._waiting)))
                compile = self._waiting.pop(key)
            try:
                compile()
            except Exception as error:  # The thread must outlive it.
                reason = str(error).partition("\n")[0]
                warn_once(f"{reason}. Another kernel goes on serving its calls")
            else:
                self._taken.discard(key)


queue = _Queue()
atexit.register(queue.close)
os.register_at_fork(after_in_child=queue.reset)
