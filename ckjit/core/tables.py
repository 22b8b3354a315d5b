"""One call, to and from the table of a manifest's entry. docs/manifests.md describes the keys."""

from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any

from ckjit.arrays.dtypes import BF16
from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.quantized import assembled
from ckjit.arrays.transfer import copied_layout
from ckjit.core import array_tables
from ckjit.core.array_tables import checked_shape, read_array, read_dtype, with_known_keys
from ckjit.core.form import Form, form_of
from ckjit.core.operation import Operation
from ckjit.core.parameters import Option
from ckjit.core.quantized import OUT_SCALE, with_stand_ins
from ckjit.core.quantized_tables import checked_table, quantized_table, read_quantized
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError, ArgumentTypeError, Error
from ckjit.storage.lines import Table
from ckjit.targets import Target

_KEYS = {"format": "out_format"}
"""For a parameter whose name a record has for a key of its own."""


def with_checked_keys(operation: Operation[Any], table: Mapping[str, Any]) -> Table:
    """Returns the table with its keys in lower case. Any `operation` in it is taken as right."""
    given = {key: value for key, value in table.items() if key != "operation"}
    return {"operation": operation.name} | with_known_keys(given, keys_of(operation))


@cache
def keys_of(operation: Operation[Any]) -> tuple[str, ...]:
    """Returns the shorthand's keys and the function's parameters, where dtype is out_dtype."""
    own = [_KEYS.get(name, name) for name in operation.parameters if name != "dtype"]
    own += ["quantized"] * bool(operation.quantizable)
    return (*form_of(operation).shorthand_keys, "out_dtype", *own, "instance")


def read_spec(operation: Operation[Any], entry: Table, target: Target) -> Spec:
    return Spec.of(operation.bind(read_arguments(operation, entry, target)), target)


def stored_spec(operation: Operation[Any], entry: Table, target: Target) -> Spec:
    """Returns the spec of an entry that ckjit itself wrote, with its keys and arguments checked."""
    spec = read_spec(operation, with_checked_keys(operation, entry), target)
    spec.problem  # noqa: B018
    return spec


def read_arguments(operation: Operation[Any], entry: Table, target: Target) -> dict[str, Any]:
    """Returns the function's arguments, with Layouts as arrays. `entry` is of one call."""
    form = form_of(operation)
    entry = _with_dtypes(form.implied(entry) | entry, target)
    entry |= {name: entry[key] for name, key in _KEYS.items() if key in entry}
    main = _main_layouts(form, entry, target)
    for name, each in operation.parameters.items():
        if each.is_required and name not in main and name not in entry:
            raise ArgumentError(f"it has no {_KEYS.get(name, name)}")

    def array(slot: str, value: Any) -> Layout:
        return read_array(slot, value, partial(form.natural, slot, main, entry), entry, target)

    arguments = main | {
        name: each.kind.read(name, entry[name], array)
        for name, each in operation.parameters.items()
        if name in entry and name not in (*main, "out", "dtype")
    }
    arguments |= {"dtype": entry["out_dtype"]} if "out_dtype" in entry else {}
    quantized = checked_table(entry.get("quantized", {}), "quantized", operation.quantizable)
    of_out = quantized.pop("out", None)
    for name, table in quantized.items():
        if arguments.get(name) is None:
            raise ArgumentError(f"it has quantized.{name}, but no {name}")
        arguments[name] = read_quantized(name, table, arguments[name], entry, target)
    if entry.get("out", of_out is not None) is not False:
        # What out stands for follows from the options, so it holds a place until they are known.
        spec = Spec.of(operation.bind(arguments | {"out": Layout.of_bytes(0)}), target)
        natural = partial(_natural_out, spec, entry)
        arguments["out"] = read_array("out", entry.get("out", True), natural, entry, target)
        if of_out is not None:
            if not (coding := operation.coding_for(main, spec.options)):
                raise ArgumentError("it has quantized.out, but its result is not quantised")
            given = checked_table(of_out, "quantized.out", ["scale"]).get("scale", True)
            natural = partial(_natural_out, spec, entry, OUT_SCALE)
            scale = read_array(OUT_SCALE, given, natural, entry, target)
            arguments["out"] = assembled((arguments["out"], scale), coding)
    return arguments


def to_table(spec: Spec, pinned: str | None = None, numpy: Collection[str] = ()) -> Table:
    """Returns a call's entry. `numpy` names NumPy's arrays, which are as they lie on the host."""
    operation, layouts, form = spec.operation, dict(spec.layouts), form_of(spec.operation)
    copied = [name for name in numpy if copied_layout(layouts[name]) != layouts[name]]
    quantized = _quantized_tables(spec, copied)
    if stand_ins := quantized.keys() - {"out"}:
        layouts, copied = _as_if_plain(spec, stand_ins), [*set(copied) - stand_ins]
    main = {name: layouts[name] for name in operation.required}
    entry: Table = {"operation": operation.name}
    shorthand = form.shorthand(layouts) if main.keys().isdisjoint(copied) else None
    if shorthand and _gives(form, shorthand, main, spec.target):
        entry |= shorthand
    else:
        entry |= {name: array_tables.to_table(main[name], None, name in copied) for name in main}

    def array(slot: str) -> Any:
        natural = slot in layouts and form.natural(slot, main, entry)
        return array_tables.to_table(layouts[slot], natural, slot in copied) if natural else None

    # Options come first, since what is natural for an array may depend on them.
    names = dict.fromkeys([*operation.kinds(Option), *operation.parameters])
    for each in map(operation.parameters.__getitem__, names):
        if each.name not in (*main, "out", "dtype"):
            value = each.kind.write(each.name, getattr(spec.options, each.name, None), array)
            is_default = not each.is_positional and value in (each.default, [each.default])
            if value is not None and not is_default:
                entry[_KEYS.get(each.name, each.name)] = value
    if spec.options.dtype is not None:
        entry["out_dtype"] = spec.options.dtype.name
    if "out" in layouts:
        # What the call would allocate follows the layout in which the device sees its inputs.
        natural = None if copied else _natural_out(spec, entry)
        entry["out"] = array_tables.to_table(layouts["out"], natural, "out" in copied)
    entry |= {"quantized": quantized} if quantized else {}
    return entry | {"instance": pinned} if pinned else entry


def _quantized_tables(spec: Spec, copied: Collection[str]) -> Table:
    layouts, codings = dict(spec.layouts), dict(getattr(spec.options, "quantized", ()))
    tables = {
        it: quantized_table(it, codings[it], layouts, copied) for it in codings if it != "out"
    }
    if "out" in codings:
        tables["out"] = {
            "scale": array_tables.to_table(layouts[OUT_SCALE], None, OUT_SCALE in copied)
        }
    return tables


def _as_if_plain(spec: Spec, quantized: Collection[str]) -> Layouts:
    """Gives each stand-in the type of a plain operand, so that the shorthand has only that."""
    layouts = with_stand_ins(dict(spec.layouts), spec.options)
    plain = (
        layouts[it].dtype for it in spec.operation.quantizable if it in layouts.keys() - quantized
    )
    dtype = next(plain, BF16)
    return layouts | {name: layouts[name]._replace(dtype=dtype) for name in quantized}


def _with_dtypes(entry: Table, target: Target) -> Table:
    return entry | {key: read_dtype(entry[key], key, target) for key in entry if "dtype" in key}


def _main_layouts(form: Form, entry: Table, target: Target) -> Layouts:
    required = form.operation.required
    if not any(name in entry for name in required):
        if "dtype" not in entry:
            raise ArgumentError("it has no dtype")
        for key in form.size_keys:
            if type(entry.get(key, 0)) is not int:
                raise ArgumentTypeError(f"{key} is {entry[key]!r}; give an integer or a range")
        layouts = form.main_layouts(entry)
        for name, layout in layouts.items():
            checked_shape(layout.shape, f"the shape of {name}")
        return layouts
    if clash := [key for key in form.shorthand_keys if key in entry]:
        raise ArgumentError(f"it has {clash[0]} beside a table for an operand; give one of them")
    if missing := [name for name in required if name not in entry]:
        raise ArgumentError(f"it has no {missing[0]}")
    return {name: read_array(name, entry[name], None, entry, target) for name in required}


def _gives(form: Form, shorthand: Table, main: Layouts, target: Target) -> bool:
    try:
        return form.main_layouts(_with_dtypes(shorthand, target)) == main
    except Error:
        return False


def _natural_out(spec: Spec, entry: Table, slot: str = "out") -> Layout:
    others = {name: layout for name, layout in spec.layouts if name not in ("out", OUT_SCALE)}
    options = spec.options
    if OUT_SCALE in dict(spec.layouts):
        options = options._replace(quantized=options.quantized[:-1])
    result = spec.operation.result_layouts(others, options)[slot]
    return form_of(spec.operation).natural_out(result, entry)
