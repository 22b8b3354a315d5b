"""Makes text that came from users or from files safe to show."""

import re

_LONGEST_WORD, _LONGEST_LINE, _LONGEST_MESSAGE = 400, 2000, 20_000


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return text.translate({ord(it): repr(it)[1:-1] for it in set(text) if not it.isprintable()})


def printable_lines(text: str) -> str:
    """Keeps line ends and tabs."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def as_message(text: str) -> str:
    """Printable, and short enough to read whatever value it quotes."""
    return _cut(abridged(_cut(text, 2 * _LONGEST_MESSAGE)), _LONGEST_MESSAGE)


def abridged(text: str) -> str:
    """Printable, with every line kept and none overlong."""
    lines = printable_lines(text).split("\n")
    return "\n".join(_cut(re.sub(r"\S+", _cut_word, line), _LONGEST_LINE) for line in lines)


def _cut_word(word: re.Match[str]) -> str:
    return _cut(word[0], _LONGEST_WORD)


def _cut(text: str, longest: int) -> str:
    """The middle goes, since a message starts with its subject and ends with its advice."""
    return text if len(text) <= longest else f"{text[: longest // 4]}[...]{text[-longest // 4 :]}"
