"""The instances of a product with a Quantized operand. A plain call never imports this."""

from collections.abc import Iterator
from itertools import chain

from ckjit.core.instance import Instance
from ckjit.core.operation import Operation
from ckjit.core.plan import Plan
from ckjit.ops.gemm.dequantized import copy_pays, dequantized_instances
from ckjit.products.problem import GemmProblem
from ckjit.products.product import Product
from ckjit.products.selection import ProductInstance, general_kernel
from ckjit.targets import Target


def quantized_instances(
    operation: Operation[GemmProblem], problem: GemmProblem, target: Target
) -> Iterator[Instance[GemmProblem]]:
    assert isinstance(problem, Product), "a plain product has its own"
    own, copying = (
        ProductInstance.listed(operation, problem, target),
        dequantized_instances(problem, target),
    )
    return chain(copying, own) if copy_pays(problem, target) else chain(own, copying)


def general_plan(problem: GemmProblem, target: Target) -> Plan:
    assert isinstance(problem, Product), "a plain product has its own"
    return general_kernel(problem, target).plan("gemm", problem, target, target.compute_units)
