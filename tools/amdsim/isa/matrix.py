"""MFMA and WMMA: gather the matrices by their layouts, multiply, and scatter the result."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from amdsim.faults import Fault, UnknownInstruction
from amdsim.isa.operands import TYPES, constant, registers
from amdsim.isa.syntax import CONSTANT, Decoded, Operand, Statement, bits_of
from amdsim.layouts import ELEMENT_BYTES, MatrixLayout
from amdsim.memory import Array
from amdsim.waves import Waves

ELEMENT_TYPES: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "iu8": np.uint8,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
}
CDNA3_ELEMENT_TYPES = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}

# Looking halves up is faster than NumPy's conversion.
HALVES_AS_FLOATS = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


@cache
def _gather_tables(layout: MatrixLayout) -> tuple[Array, Array]:
    """Where A[m, k] and B[k, n] lie in a wave's (lanes, elements).

    A's rows are reordered so that the product comes out as D's (elements, lanes).
    """
    a_table = np.empty((layout.size, layout.depth), np.intp)
    b_table = np.empty((layout.depth, layout.size), np.intp)
    for position, place in enumerate(np.ndindex(layout.lanes, layout.inputs_per_lane)):
        a_table[layout.a(*place)] = position
        b_table[layout.b(*place)] = position
    rows = [
        layout.d(group * layout.size, element)[0]
        for element in range(layout.results_per_lane)
        for group in range(layout.groups)
    ]
    return a_table[rows], b_table


def _element_type(layout: MatrixLayout, name: str, is_signed: int) -> Any:
    if layout.family == "cdna3" and name in CDNA3_ELEMENT_TYPES:
        return CDNA3_ELEMENT_TYPES[name]
    return np.int8 if is_signed else ELEMENT_TYPES[name]


def _format_named_by(statement: Statement, modifier: str) -> str:
    if (number := statement.number(modifier)) > 1:
        raise UnknownInstruction("a matrix of 6-bit or 4-bit numbers")
    return ("fp8", "bf8")[number]


def _by_lane(waves: Waves, operand: Operand, dtype: Any) -> Array:
    """With shape (waves, lanes, elements)."""
    dwords = np.empty((*waves.shape, operand.count), np.uint32)
    for number, register in enumerate(registers(waves, operand)):
        dwords[..., number] = register
    elements: Array = dwords.view(dtype)
    return elements


def _check_replicated(waves: Waves, operand: Operand) -> None:
    values = registers(waves, operand)
    differs = (values[..., :16] != values[..., 16:]) & waves.wave_mask
    if differs.any():
        _, wave, lane = np.argwhere(differs)[0]
        where = f"{waves.name_wave(wave)}, lane {lane + 16}"
        raise Fault(f"{where} must hold the same A and B elements as lane {lane}")


def _accumulate(waves: Waves, result: Operand, addend: Operand, product: Array, dtype: Any) -> None:
    """`product` has shape (waves, elements, lanes). Matrix instructions ignore EXEC."""
    if addend.file == CONSTANT:
        start = constant(addend, dtype)
    elif dtype.itemsize == 8:
        start = _by_lane(waves, addend, dtype).transpose(2, 0, 1)
    else:
        start = registers(waves, addend).view(dtype)
    if dtype.kind == "i":
        product = product.astype(np.int64).astype(dtype)
    target = registers(waves, result)
    if dtype.itemsize == 4:
        np.add(product.transpose(1, 0, 2), start, out=target.view(dtype), where=waves.wave_mask)
        return
    total = np.ascontiguousarray((product.transpose(1, 0, 2) + start).transpose(1, 2, 0))
    np.copyto(target, total.view(np.uint32).transpose(2, 0, 1), where=waves.wave_mask)


def decode(statement: Statement) -> Decoded | None:
    layout = MatrixLayout.of(statement.architecture.family, statement.opcode)
    if layout is None:
        return None
    result, a, b, addend = statement.operands
    result_type = TYPES[layout.result_type]
    input_bytes = layout.inputs_per_lane * ELEMENT_BYTES[layout.a_type]
    result_bytes = layout.results_per_lane * result_type.itemsize
    if (4 * a.count, 4 * result.count) != (input_bytes, result_bytes):
        raise UnknownInstruction(f"unknown form of {statement.opcode}")
    signs = statement.numbers("neg_lo") if layout.a_type == "iu8" else [0, 0]
    names = [layout.a_type, layout.b_type]
    if layout.a_type == "f8f6f4":
        names = [_format_named_by(statement, modifier) for modifier in ("cbsz", "blgp")]
    a_type = _element_type(layout, names[0], signs[0])
    b_type = _element_type(layout, names[1], signs[1])
    a_table, b_table = _gather_tables(layout)

    def gather(waves: Waves, operand: Operand, dtype: Any, table: Array) -> Array:
        if operand.file == CONSTANT:
            raise UnknownInstruction("a constant as a matrix")
        if layout.family == "rdna3":
            _check_replicated(waves, operand)
        elements = _by_lane(waves, operand, dtype).reshape(waves.count, -1)
        if dtype is np.float16:
            return HALVES_AS_FLOATS.take(elements.view(np.uint16).take(table, axis=1))
        return elements.take(table, axis=1).astype(np.float64)

    def step(waves: Waves) -> None:
        # In float32, BLAS would round a sum differently at different places in the matrix.
        product = gather(waves, a, a_type, a_table) @ gather(waves, b, b_type, b_table)
        by_register = product.reshape(waves.count, -1, waves.width)
        _accumulate(waves, result, addend, by_register, result_type)

    return bits_of(statement.operands), step
