"""The errors that ckjit raises."""

from collections.abc import Iterable

from ckjit.errors.display import abridged, as_message

_MOST_LISTED, _MOST_COMPARED = 16, 200


class Error(Exception):
    """The base of every error that ckjit raises."""

    def __str__(self) -> str:
        return as_message(super().__str__())


class ArgumentError(Error, ValueError):
    """An argument, or an environment variable, has a value that cannot be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type or a dtype that cannot be used."""


class CompileError(Error):
    """A kernel could not be compiled. `log` holds what the compiler printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(f"{message}\n{log.rstrip()}" if log else message)
        self.log = log

    def __str__(self) -> str:
        return abridged(Exception.__str__(self))


class CacheMiss(Error):
    """A kernel is not in the cache, and compiling is forbidden.

    `manifest` holds the entry of a TOML manifest that would have covered the call.
    """

    def __init__(self, message: str, manifest: str = "") -> None:
        covering = (
            f"{message}. This manifest entry, given to `ckjit warm`, covers it:\n\n" + manifest
        )
        super().__init__(covering if manifest else message)
        self.manifest = manifest

    def __str__(self) -> str:
        """The entry stays whole, so that it can be copied."""
        return as_message(Exception.__str__(self).removesuffix(self.manifest)) + self.manifest


class CacheError(Error):
    """The cache, a record or a bundle could not be written, or must not be."""


class DeviceError(Error):
    """A device could not be opened, ran out of memory or failed."""


def reason(error: BaseException) -> str:
    """Without the path that an OSError repeats. Not every one has a `strerror`."""
    return getattr(error, "strerror", None) or str(error)


def unknown_choice(argument: str, given: object, valid: Iterable[str]) -> ArgumentError:
    """The error for a name that is not one of these. Of many, only the nearest are listed."""
    names = list(valid)
    listed = names if len(names) <= _MOST_LISTED else nearest(given, names, cutoff=0)
    which = "one of" if listed is names else "one such as"
    advice = f"use {which} {', '.join(listed)}" + suggestion(given, names)
    return ArgumentError(f"{argument} is {given!r}; {advice if names else 'there is none to give'}")


def suggestion(given: object, valid: Iterable[str]) -> str:
    """To end a message with, if any name is near."""
    near = nearest(given, valid, cutoff=0.6)
    return f"; did you mean {' or '.join(near)}?" if near else ""


def nearest(given: object, valid: Iterable[str], cutoff: float) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(str(given)[:_MOST_COMPARED].strip().lower(), list(valid), 3, cutoff)
