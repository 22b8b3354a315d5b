"""ckjit cache."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ckjit import cache
from ckjit.cli.output import JsonOption, print_json, print_table
from ckjit.errors import CacheError, reason
from ckjit.errors.display import printable, printable_lines
from ckjit.jit.signature import has_signature
from ckjit.storage.entry import MAX_BYTES
from ckjit.storage.lines import Table, as_toml
from ckjit.storage.store import writable_store
from ckjit.support.quantities import format_bytes, format_seconds, to_bytes, to_seconds

app = typer.Typer(no_args_is_help=True, help="Inspect, ship and clean the cache of kernels.")

_SHOWN_HASH_DIGITS = 12
Archs = Annotated[list[str] | None, typer.Option(help="Only this architecture; repeat it.")]
Url = Annotated[str | None, typer.Argument(help="An fsspec URL; else CKJIT_CACHE_REMOTE.")]
Ops = Annotated[list[str] | None, typer.Option(help="Only this operation; repeat it.")]


@app.command("list")
def list_entries(
    arch: Archs = None,
    op: Ops = None,
    id: Annotated[str | None, typer.Option(help="Only ids that contain this.")] = None,
    stale: Annotated[
        bool | None, typer.Option("--stale/--current", help="Of other template source, or of this.")
    ] = None,
    sort: Annotated[
        str, typer.Option(help="id, op, arch, compiler, bytes, used or compile-time.")
    ] = "arch",
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="The largest first.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the compiled kernels."""
    entries = cache.entries(op=op, arch=arch, id=id, stale=stale, sort=sort, reverse=reverse)
    if as_json:
        print_json([vars(entry) for entry in entries])
    elif entries:
        rows = [
            (
                *(each.id, each.op, each.arch, each.hash[:_SHOWN_HASH_DIGITS], each.compiler),
                *(each.bytes, _date(each.last_used), "stale" * each.stale),
            )
            for each in entries
        ]
        print_table(("id", "op", "arch", "hash", "compiler", "bytes", "last used", ""), rows)
    else:
        such = "such " * bool(arch or op or id or stale is not None)
        print(printable(f"no {such}kernels in {writable_store().root}"))


@app.command()
def tuned(as_json: JsonOption = False) -> None:
    """List the tuning results."""
    results = cache.tuning_results()
    if as_json:
        print_json([vars(each) for each in results])
        return
    rows = [(it.card, it.instance, f"{it.seconds * 1e3:.4g}", _one_line(it.call)) for it in results]
    print_table(("card", "instance", "ms", "call"), rows)


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="A kernel's or an instance's id, or a hash's start.")],
    arch: Archs = None,
    source: Annotated[bool, typer.Option("--source", help="Print the specialised source.")] = False,
    asm: Annotated[bool, typer.Option("--asm", help="Print the disassembly.")] = False,
    code_object: Annotated[Path | None, typer.Option(help="Write the code object here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show one kernel's parameters, compiler and resources, or its code."""
    details = cache.show(id, arch=arch)
    if code_object:
        _write_code_object(details.code_object, code_object)
    texts = {"source": details.source} if source else {}
    texts |= {"asm": details.disassembly()} if asm else {}
    if as_json:
        print_json({key: it for key, it in vars(details).items() if key != "entry"} | texts)
    elif texts:
        print(*map(printable_lines, texts.values()), sep="\n")
    elif not code_object:
        _print_details(details)


@app.command()
def stats(as_json: JsonOption = False) -> None:
    """Show how much each cache holds."""
    layers = cache.usage()
    if as_json:
        print_json(vars(layers[0]) | {"read_only": [vars(each) for each in layers[1:]]})
        return
    for each in layers:
        limit = f" of {format_bytes(each.limit)}" if each.limit and each.limit < 2**63 else ""
        rows = [
            ("kernels", f"{each.kernels}, of which {each.stale} are stale"),
            ("size", format_bytes(each.bytes) + limit),
            ("by arch", ", ".join(f"{name} {count}" for name, count in each.by_arch.items())),
            ("by op", ", ".join(f"{name} {count}" for name, count in each.by_op.items())),
            ("tuning results", each.tuning_results),
        ]
        print_table(("cache" if each.limit else "read-only cache", printable(str(each.path))), rows)


@app.command()
def verify(as_json: JsonOption = False) -> None:
    """Check every file of every cache. Exits with 1 if any is damaged."""
    faults = cache.verify()
    if as_json:
        print_json([each._asdict() for each in faults])
    elif faults:
        print(*(printable(f"{each.path}: {each.problem}") for each in faults), sep="\n")
        print(f"{len(faults)} faults; `ckjit cache prune --damaged` removes damaged files")
    else:
        print("every file is sound")
    if faults:
        raise typer.Exit(1)


@app.command()
def prune(
    max_size: Annotated[
        str | None, typer.Option(help="Such as 500MB; else the cache's limit.")
    ] = None,
    older_than: Annotated[str | None, typer.Option(help="Unused for so long, such as 30d.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Of other template source.")] = False,
    damaged: Annotated[bool, typer.Option("--damaged", help="What verify finds damaged.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
) -> None:
    """Remove kernels by size, age or staleness. Tuning results stay."""
    removed = cache.prune(
        max_size, older_than=older_than, stale=stale, damaged=damaged, dry_run=dry_run
    )
    understood = []
    if older_than is not None:
        understood.append(f"unused for {format_seconds(to_seconds(older_than, 'older_than'))}")
    if max_size is not None:
        size = to_bytes(max_size, "max_size")
        understood.append(
            f"over a total of {size:,} bytes" + f" ({format_bytes(size)})" * (size > 1023)
        )
    asked = f": kernels {', or '.join(understood)}" if understood else ""
    print(f"{'would remove' if dry_run else 'removed'} {removed}{asked}")


@app.command()
def clear(
    keep_tuning: Annotated[
        bool, typer.Option("--keep-tuning", help="Spare those results.")
    ] = False,
) -> None:
    """Remove ckjit's own files from the writable cache."""
    print(f"removed {cache.clear(keep_tuning=keep_tuning)}")


@app.command()
def export(
    file: Path,
    arch: Archs = None,
    op: Ops = None,
    manifest: Annotated[list[Path] | None, typer.Option(help="Only what this needs.")] = None,
) -> None:
    """Write kernels, tuning results and their manifest to one file."""
    shipment = cache.export_bundle(file, arch=arch, op=op, manifest=manifest or None)
    print(printable(f"exported {shipment} to {file}"))


@app.command("import")
def import_bundle(file: Path) -> None:
    """Verify a bundle, then add it to the writable cache. A bundle is executable code."""
    print(printable(f"imported {cache.import_bundle(file)} into {writable_store().root}"))


@app.command()
def push(url: Url = None, arch: Archs = None) -> None:
    """Copy kernels, tuning results and manifests to the remote cache."""
    print(f"pushed {cache.push(url, arch=arch)}")


@app.command()
def pull(url: Url = None, arch: Archs = None) -> None:
    """Verify and copy what the remote cache has. A cache is executable code."""
    print(f"pulled {cache.pull(url, arch=arch)}")


def _write_code_object(code: bytes, path: Path) -> None:
    """Over no file but an earlier one of ckjit's. A pipe or a terminal loses nothing."""
    try:
        if path.is_block_device() or (path.is_file() and not _is_code_object_or_empty(path)):
            raise CacheError(
                f"cannot write {path}: it exists, and is not a code object of ckjit's; "
                "name another file"
            )
        path.write_bytes(code)
    except OSError as error:
        raise CacheError(f"cannot write {path}: {reason(error)}") from None


def _is_code_object_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4)
        return not start or (start == b"\x7fELF" and has_signature(file.read(MAX_BYTES)))


def _print_details(details: cache.Details) -> None:
    took = f"{details.compile_seconds:.2f} s" if details.compile_seconds else "not kept in bundles"
    uses = {
        "registers": details.registers,
        "scalar registers": details.scalar_registers,
        "shared memory, bytes": details.shared_bytes,
        "spills, bytes": details.spill_bytes,
    }
    is_own = details.op == "template"
    rows = [
        ("op", details.op + ", stale: this release never launches it" * details.stale),
        ("arch", details.arch),
        ("hash", details.hash),
        ("compiler", f"{details.compiler}, build {details.compiler_build}"),
        ("flags", " ".join(details.flags)),
        ("compile time", took),
        *((name, value) for name, value in uses.items() if value is not None),
        ("file", f"{details.path}, {details.bytes} bytes, last used {_date(details.last_used)}"),
        *(("parameter", f"{name} = {value}") for name, value in details.parameters.items()),
    ]
    if details.call and not is_own:
        rows.append(("compiled for", _one_line(details.call)))
    print_table(("id", printable(details.id)), rows)


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _one_line(call: Table) -> str:
    return as_toml(call).strip().replace("\n", "; ")
