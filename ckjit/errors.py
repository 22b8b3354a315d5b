"""The errors that ckjit raises."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that ckjit raises."""


class ArgumentError(Error, ValueError):
    """An argument, or an environment variable, has a value that cannot be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type or a dtype that cannot be used."""


class CompileError(Error):
    """A kernel could not be compiled. `log` holds what the compiler printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(f"{message}\n{log.rstrip()}" if log else message)
        self.log = log


class CacheMiss(Error):
    """A kernel is not in the cache, and compiling is forbidden."""


class DeviceError(Error):
    """A device could not be opened, ran out of memory or failed."""


def unknown_choice(argument: str, given: object, valid: Iterable[str]) -> ArgumentError:
    """The error for a name that is not one of a few."""
    return ArgumentError(f"{argument} is {given!r}; use one of {', '.join(valid)}")
