"""Printing. Text that came from users or from files is never read as markup or as control codes."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from ckjit.errors.display import printable

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", "-j", help="Compilers at once; else one a core, up to 32.")
]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No line is folded, so that an id can be copied. rich takes seconds over 10,000 rows."""
    cells = [columns, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
