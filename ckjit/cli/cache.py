"""ckjit cache."""

from dataclasses import asdict

import typer

from ckjit import cache
from ckjit.cache.store import writable_store
from ckjit.cli.output import JsonOption, print_json, print_table, printable

app = typer.Typer(no_args_is_help=True, help="Inspect the cache of compiled kernels.")

_SHOWN_HASH_DIGITS = 12


@app.command("list")
def list_entries(as_json: JsonOption = False) -> None:
    """List the compiled kernels."""
    entries = cache.entries()
    if as_json:
        print_json([asdict(entry) for entry in entries])
    elif entries:
        rows = [
            (each.id, each.op, each.arch, each.hash[:_SHOWN_HASH_DIGITS], each.compiler, each.bytes)
            for each in entries
        ]
        print_table(("id", "op", "arch", "hash", "compiler", "bytes"), rows)
    else:
        print(printable(f"no kernels in {writable_store().root}"))
