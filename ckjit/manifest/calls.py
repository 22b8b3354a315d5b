"""One call, to and from the keys of a manifest's entry. docs/manifests.md describes them."""

import inspect
from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any

from ckjit.arrays.layout import Layout
from ckjit.arrays.transfer import copied_layout
from ckjit.dispatch.catalogue import find_offered
from ckjit.dispatch.operation import Described, Layouts
from ckjit.errors import ArgumentError, ArgumentTypeError, Error
from ckjit.manifest.arrays import checked_shape, read_array, read_dtype, spell_array
from ckjit.manifest.form import Form
from ckjit.manifest.lines import Spelt
from ckjit.ops.forms import FORMS
from ckjit.ops.fusion import slot_name
from ckjit.targets import Target

SIZE_KEYS = ("m", "n", "k", "batch")
_TYPE_KEYS = ("dtype", "dtype_b", "out_dtype")


@cache
def keys_of(op: str) -> tuple[str, ...]:
    """The function's own arguments, where dtype is out_dtype, and the shorthand."""
    own = inspect.signature(find_offered(op).function).parameters.keys()
    listed = [name for name in own if name not in ("dtype", "stream")]
    return (*FORMS[op].shorthand_keys, "out_dtype", *listed)


def read_call(entry: Spelt, target: Target) -> Described:
    """`entry` has no lists or ranges left to multiply out."""
    offered = find_offered(entry["operation"])
    operation, form = offered.operation, FORMS[offered.operation.name]
    entry = _with_dtypes(form.implied(entry) | entry, target)
    main = _main_layouts(form, entry, target)

    def array(name: str, value: Any, like: str) -> Layout:
        return read_array(name, value, partial(form.natural, like, main, entry), entry, target)

    skipped = (*form.shorthand_keys, "operation", "instance", "out_dtype", "out", *form.optional)
    arguments = {key: value for key, value in entry.items() if key not in skipped} | main
    for name in form.optional:
        if entry.get(name, False) is not False:
            arguments[name] = array(name, entry[name], name)
    if isinstance(inputs := entry.get("inputs"), Mapping):
        arguments["inputs"] = {
            name: value if type(value) in (int, float) else array(slot_name(name), value, "inputs")
            for name, value in inputs.items()
        }
    has_out = entry.get("out", False) is not False
    # What out stands for follows from the options, so it holds a place until they are known.
    placeholder = main[form.main[0]] if has_out else None
    request = offered.request(**arguments, out=placeholder, dtype=entry.get("out_dtype"))
    call = Described(operation, tuple(request.arrays.items()), request.options, target)
    if has_out:
        out = read_array("out", entry["out"], partial(_natural_out, call, entry), entry, target)
        call = call._replace(layouts=tuple((request.arrays | {"out": out}).items()))
    return call


def spell_call(call: Described, pinned: str | None = None, numpy: Collection[str] = ()) -> Spelt:
    """`numpy` names the arrays whose layouts are those of NumPy arrays on the host."""
    op, layouts = call.operation.name, dict(call.layouts)
    form = FORMS[op]
    copied = [name for name in numpy if copied_layout(layouts[name]) != layouts[name]]
    main = {name: layouts[name] for name in form.main}
    entry: Spelt = {"operation": op}
    shorthand = form.shorthand(layouts) if main.keys().isdisjoint(copied) else None
    if shorthand and _gives(form, shorthand, main, call.target):
        entry |= shorthand
    else:
        entry |= {name: spell_array(main[name], None, name in copied) for name in main}

    keywords = form.keywords(call.options)
    entry |= {key: value for key, value in keywords.items() if value is not None}
    if call.options.dtype is not None:
        entry["out_dtype"] = call.options.dtype.name

    def array(name: str, like: str) -> Any:
        return spell_array(layouts[name], form.natural(like, main, entry), name in copied)

    entry |= {name: array(name, name) for name in form.optional if name in layouts}
    if "inputs" in entry:
        slots = {name: slot_name(name) for name in entry["inputs"]}
        entry["inputs"] = {
            name: array(slot, "inputs") if slot in layouts else 1.0 for name, slot in slots.items()
        }
    if "out" in layouts:
        # What the call would allocate follows the layout in which the device sees its inputs.
        natural = None if copied else _natural_out(call, entry)
        entry["out"] = spell_array(layouts["out"], natural, "out" in copied)
    return entry | {"instance": pinned} if pinned else entry


def _with_dtypes(entry: Spelt, target: Target) -> Spelt:
    return entry | {key: read_dtype(entry[key], key, target) for key in _TYPE_KEYS if key in entry}


def _main_layouts(form: Form, entry: Spelt, target: Target) -> Layouts:
    if not any(name in entry for name in form.main):
        if "dtype" not in entry:
            raise ArgumentError("it has no dtype")
        for key in SIZE_KEYS:
            if type(entry.get(key, 0)) is not int:
                raise ArgumentTypeError(f"{key} is {entry[key]!r}; give an integer or a range")
        layouts = form.main_layouts(entry)
        for name, layout in layouts.items():
            checked_shape(layout.shape, f"the shape of {name}")
        return layouts
    if clash := [key for key in form.shorthand_keys if key in entry]:
        raise ArgumentError(f"it has {clash[0]} beside a table for an operand; give one of them")
    if missing := [name for name in form.main if name not in entry]:
        raise ArgumentError(f"it has no {missing[0]}")
    return {name: read_array(name, entry[name], None, entry, target) for name in form.main}


def _gives(form: Form, shorthand: Spelt, main: Layouts, target: Target) -> bool:
    try:
        return form.main_layouts(_with_dtypes(shorthand, target)) == main
    except Error:
        return False


def _natural_out(call: Described, entry: Spelt) -> Layout:
    others = {name: layout for name, layout in call.layouts if name != "out"}
    result = call.operation.results(others, call.options)["out"]
    return FORMS[call.operation.name].natural_out(result, entry)
