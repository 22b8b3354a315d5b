"""Keeps torch.compile from serving what it traced through another release of ckjit.

Its key holds an op's name alone, while what it stores holds the op's backward pass and its shapes.
"""

import hashlib
from functools import cache
from pathlib import Path

from torch.compiler import config


def tag_compile_cache() -> None:
    """As an op is traced, and not at import, since the program may set a tag of its own later."""
    if _tag() not in config.cache_key_tag:
        config.cache_key_tag += _tag()


@cache
def _tag() -> str:
    sources = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        sources.update(path.read_bytes())
    return f"+ckjit-{sources.hexdigest()[:16]}"
