"""Users' expressions, as the parameters of a row operation's template."""

from typing import Any

from ckjit.core import fusion
from ckjit.core.fusion import Expression
from ckjit.core.naming import element_type
from ckjit.rows.problem import RowProblem


def input_slots(options: Any) -> list[str]:
    return list(map(fusion.slot_name, getattr(options, "inputs", ())))


def expressions_of(problem: RowProblem) -> list[Expression]:
    return [each for each in problem.options if isinstance(each, Expression)]


def expression_parameters(problem: RowProblem) -> dict[str, str]:
    """A user's names appear only as the parameters of the function that holds the expression."""
    declared, operands, parameters = "", {}, {}
    for number, name in enumerate(getattr(problem.options, "inputs", ())):
        slot, variable = fusion.slot_name(name), f"input{number}"
        if slot in problem.arrays:
            array = problem.arrays.index(slot)
            once = "true" if problem.varies_by_row(array) else "false"
            declared += f", const {element_type(problem.layouts, slot)}* {variable}"
            operands[name] = f"load<{array}, {once}>(mine, {variable})"
        else:
            declared += f", Real {variable}"
            operands[name] = variable
    for expression in expressions_of(problem):
        prefix, names = expression.argument.upper(), expression.inputs
        parameters["INPUT_PARAMETERS"], parameters[prefix] = declared, expression.cpp
        parameters[f"{prefix}_PARAMETERS"] = "".join(f", Real {name}" for name in names)
        parameters[f"{prefix}_ARGUMENTS"] = "".join(f", {operands[name]}" for name in names)
    return parameters
