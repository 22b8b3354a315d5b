"""A bounded queue of compiles, which one thread works through while the program goes on."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable

from ckjit.support.notices import warn_once

MOST_WAITING = 64
EXIT_WAIT_SECONDS = 30.0


class _Queue:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """A child of a fork has neither the thread nor any use for its parent's work."""
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, Callable[[], object]] = {}
        self._failed: set[Hashable] = set()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def submit(self, key: Hashable, compile: Callable[[], object]) -> None:
        """Does nothing if the queue is full, has this key, or has failed at it."""
        with self._lock:
            if self._is_closed or key in self._failed or len(self._waiting) >= MOST_WAITING:
                return
            self._waiting.setdefault(key, compile)
            if not self._thread:
                self._thread = threading.Thread(
                    target=self._work, name="ckjit-compile", daemon=True
                )
                self._thread.start()

    def close(self) -> None:
        """Lets the current compile finish, so that it leaves no process or file behind."""
        with self._lock:
            self._is_closed, thread = True, self._thread
        if thread:
            thread.join(EXIT_WAIT_SECONDS)

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._is_closed or not self._waiting:
                    self._thread = None
                    return
                key, compile = next(iter(self._waiting.items()))
            try:
                compile()
            except Exception as error:  # The thread must outlive it.
                self._failed.add(key)
                reason = str(error).partition("\n")[0]
                warn_once(f"{reason}. Another kernel goes on serving its calls")
            with self._lock:
                del self._waiting[key]


queue = _Queue()
atexit.register(queue.close)
os.register_at_fork(after_in_child=queue.reset)
