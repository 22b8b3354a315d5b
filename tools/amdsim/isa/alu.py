"""Turns an entry of the operation table into a step, with every encoding's modifiers."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from amdsim.faults import UnknownInstruction
from amdsim.isa import dpp
from amdsim.isa.integer_ops import by_truth_table, dot_product
from amdsim.isa.numerics import fma
from amdsim.isa.operands import MASK, TYPES, Reader, Writer, reader, writer
from amdsim.isa.syntax import Decoded, Operand, Statement, Step, bits_of, parse_operand
from amdsim.isa.table import OPERATIONS, Operation, Slot
from amdsim.memory import Array
from amdsim.waves import Waves

Compute = Callable[[Waves], Any]

IMPLICIT_WORDS = {"vcc": "vcc", "exec": "exec", "scc": "src_scc"}
SDWA_PARTS = {f"BYTE_{part}": (8, part) for part in range(4)} | {
    f"WORD_{part}": (16, part) for part in range(2)
}
# On gfx9 a 16-bit result clears the upper half of its register, except with these.
GFX9_KEEPS_UPPER_HALF = re.compile(r"v_(fma|mad|div_fixup|min3|max3|med3)_[fiu]16|v_(add|sub)_i16")
MIXED_FMA_RESULTS = {
    "v_fma_mix_f32": ("f32", 0),
    "v_fma_mixlo_f16": ("f16", 0),
    "v_fma_mixhi_f16": ("f16", 1),
}


def decode(statement: Statement) -> Decoded | None:
    opcode = statement.opcode
    if opcode.startswith("v_dual_"):
        return _dual(statement)
    if opcode in OPERATIONS:
        compute, write = _plain(statement, _operation(statement))
        step = _step(compute, write)
        if dpp.is_used(statement):
            step = dpp.restrict(statement, step)
    elif opcode in MIXED_FMA_RESULTS:
        step = _mixed_fma(statement)
    elif opcode == "v_pk_mov_b32":
        step = _packed_move(statement)
    elif opcode.startswith("v_pk_") and opcode.replace("_pk", "") in OPERATIONS:
        step = _packed(statement, OPERATIONS[opcode.replace("_pk", "")])
    else:
        return None
    return bits_of(statement.operands), step


def _operation(statement: Statement) -> Operation:
    operation = OPERATIONS[statement.opcode]
    if statement.opcode.startswith("v_cmpx") and statement.architecture.generation == 9:
        test = operation.function
        results = [Slot(MASK, ""), *operation.results]
        return Operation(results, operation.sources, lambda *values: (test(*values),) * 2)
    if statement.opcode.startswith("v_bitop3"):
        return replace(operation, function=by_truth_table(statement.number("bitop3")))
    if statement.opcode == "v_dot4_i32_iu8":
        types = ["i1" if is_signed else "u1" for is_signed in statement.numbers("neg_lo")]
        return replace(operation, function=dot_product(types[0], types[1]))
    return operation


def _step(compute: Compute, write: Writer) -> Step:
    return lambda waves: write(waves, compute(waves))


def _bind(statement: Statement, operation: Operation) -> tuple[list[Operand], list[Operand]]:
    """The operands of the results, and those of the sources."""
    printed = statement.operands
    slots = operation.results + operation.sources
    if len(printed) != sum(not slot.place for slot in slots):
        raise UnknownInstruction(f"unknown form of {statement.opcode}")
    remaining = iter(printed)
    operands = []
    for slot in slots:
        if slot.place in IMPLICIT_WORDS:
            operands.append(parse_operand(IMPLICIT_WORDS[slot.place]))
        else:
            operands.append(printed[int(slot.place)] if slot.place else next(remaining))
    return operands[: len(operation.results)], operands[len(operation.results) :]


def _plain(statement: Statement, operation: Operation) -> tuple[Compute, Writer]:
    results, sources = _bind(statement, operation)
    halves = statement.numbers("op_sel")
    result_half = halves[min(3, sum(not slot.place for slot in operation.sources))]
    readers = []
    for position, (slot, operand) in enumerate(zip(operation.sources, sources, strict=True)):
        half = 0
        if slot.type_name.endswith("16"):
            half = result_half if slot.place else halves[position]
        selection = statement.modifier(f"src{position}_sel") or "DWORD"
        if selection == "DWORD":
            readers.append(reader(operand, slot.type_name, half))
        else:
            readers.append(_sdwa_reader(operand, slot.type_name, selection))
    if dpp.is_used(statement):
        readers[0] = dpp.permuted(statement, readers[0])
    compute = _apply(_with_output_modifiers(statement, operation), readers)
    first = _result_writer(statement, results[0], operation.results[0].type_name, result_half)
    if len(results) == 1:
        return compute, first
    slots = zip(results[1:], operation.results[1:], strict=True)
    writers = [first, *(writer(operand, slot.type_name) for operand, slot in slots)]

    def write_all(waves: Waves, values: Array) -> None:
        for write, value in zip(writers, values, strict=True):
            write(waves, value)

    return compute, write_all


def _apply(function: Callable[..., Any], readers: list[Reader]) -> Compute:
    # Spelling out the common cases saves building a list for every instruction.
    if len(readers) == 1:
        (only,) = readers
        return lambda waves: function(only(waves))
    if len(readers) == 2:
        first, second = readers
        return lambda waves: function(first(waves), second(waves))
    return lambda waves: function(*[read(waves) for read in readers])


def _with_output_modifiers(statement: Statement, operation: Operation) -> Callable[..., Any]:
    function = operation.function
    if not statement.modifiers or len(operation.results) > 1:
        return function
    scale = statement.number("mul", 1) / statement.number("div", 1)
    if scale != 1:
        function = _scaled(function, scale)
    if not statement.flag("clamp"):
        return function
    dtype = TYPES[operation.results[0].type_name]
    if dtype.kind == "f":
        return lambda *values: np.fmin(np.fmax(function(*values), 0), 1)
    limits = np.iinfo(dtype)

    def saturating(*values: Array) -> Any:
        exact = function(*(value.astype(np.int64) for value in values))
        return np.clip(exact, limits.min, limits.max)

    return saturating


def _scaled(function: Callable[..., Any], scale: float) -> Callable[..., Any]:
    return lambda *values: function(*values) * scale


def _sdwa_reader(operand: Operand, type_name: str, selection: str) -> Reader:
    bits, part = SDWA_PARTS[selection]
    dtype = TYPES[type_name]
    if bits == 8 * dtype.itemsize:
        return reader(operand, type_name, part)
    read = reader(operand, f"{'i' if operand.sign_extended else 'u'}{bits}", part)
    return lambda waves: read(waves).astype(f"u{dtype.itemsize}").view(dtype)


def _result_writer(statement: Statement, operand: Operand, type_name: str, half: int) -> Writer:
    selection = statement.modifier("dst_sel")
    unused = statement.modifier("dst_unused")
    if selection in SDWA_PARTS:
        bits, part = SDWA_PARTS[selection]
        return _field_writer(operand, type_name, bits, part, unused)
    is_gfx9 = statement.architecture.generation == 9
    clears = selection or operand.file == "s" or is_gfx9
    if type_name.endswith("16") and clears and not GFX9_KEEPS_UPPER_HALF.match(statement.opcode):
        return _field_writer(operand, type_name, 16, 0, "UNUSED_PAD")
    return writer(operand, type_name, half if type_name.endswith("16") else 0)


def _field_writer(
    operand: Operand, type_name: str, bits: int, part: int, unused: str | None
) -> Writer:
    dtype = TYPES[type_name]
    field_type = TYPES[f"{'i' if unused == 'UNUSED_SEXT' else 'u'}{bits}"]

    def field(value: Array) -> Array:
        return np.asarray(value).astype(dtype).view(f"u{dtype.itemsize}").astype(field_type)

    if unused == "UNUSED_PRESERVE":
        write_part = writer(operand, f"u{bits}", part)
        return lambda waves, value: write_part(waves, field(value))
    write = writer(operand, "u32")
    return lambda waves, value: write(waves, field(value).astype(np.uint32) << bits * part)


def _together(pairs: list[tuple[Compute, Writer]]) -> Step:
    """Both halves read their sources before either writes."""
    (compute_first, write_first), (compute_second, write_second) = pairs

    def step(waves: Waves) -> None:
        first, second = compute_first(waves), np.array(compute_second(waves))
        write_first(waves, first)
        write_second(waves, second)

    return step


def _dual(statement: Statement) -> Decoded:
    pairs, registers = [], 0
    for text in statement.text.split(" :: "):
        if text.startswith("v_dual_cndmask"):
            text += ", vcc_lo"
        half = Statement(text.replace("v_dual_", "v_"), statement.architecture)
        if half.opcode not in OPERATIONS:
            raise UnknownInstruction(f"unknown instruction {text.split()[0]}")
        pairs.append(_plain(half, OPERATIONS[half.opcode]))
        registers |= bits_of(half.operands)
    return registers, _together(pairs)


def _packed(statement: Statement, operation: Operation) -> Step:
    """A packed instruction is its plain namesake, once for each half of the result."""
    (result,), sources = _bind(statement, operation)
    type_name = operation.results[0].type_name
    function = _with_output_modifiers(statement, operation)
    selections = statement.numbers("op_sel"), statement.numbers("op_sel_hi", 1)
    negations = statement.numbers("neg_lo"), statement.numbers("neg_hi")
    pairs = []
    for half in (0, 1):
        readers = []
        for position, (slot, operand) in enumerate(zip(operation.sources, sources, strict=True)):
            signed = replace(operand, negated=bool(negations[half][position]))
            selected = selections[half][position]
            if type_name == "f32":
                readers.append(reader(signed.dword(selected), slot.type_name))
            else:
                readers.append(reader(signed, slot.type_name, selected))
        if type_name == "f32":
            write = writer(result.dword(half), type_name)
        else:
            write = writer(result, type_name, half)
        pairs.append((_apply(function, readers), write))
    return _together(pairs)


def _packed_move(statement: Statement) -> Step:
    result, *sources = statement.operands
    selections = statement.numbers("op_sel")
    statement.modifier("op_sel_hi")
    return _together(
        [
            (reader(source.dword(selections[half]), "u32"), writer(result.dword(half), "u32"))
            for half, source in enumerate(sources)
        ]
    )


def _mixed_fma(statement: Statement) -> Step:
    result, *sources = statement.operands
    halves, is_half = statement.numbers("op_sel"), statement.numbers("op_sel_hi")
    readers = [
        reader(source, "f16", halves[position]) if is_half[position] else reader(source, "f32")
        for position, source in enumerate(sources)
    ]
    type_name, half = MIXED_FMA_RESULTS[statement.opcode]
    function = _with_output_modifiers(statement, Operation([Slot(type_name, "")], [], fma))
    return _step(_apply(function, readers), writer(result, type_name, half))
