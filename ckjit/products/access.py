"""How a kernel loads an operand: the Access of kernel_src/tile/access.h."""

from collections.abc import Callable
from enum import Enum

from ckjit.core.matrix import Matrix
from ckjit.products.problem import GemmProblem


class Access(Enum):
    ALIGNED = "kAligned"
    UNALIGNED = "kUnaligned"
    ANY_STRIDES = "kAnyStrides"

    def covers(self, other: "Access") -> bool:
        """Each takes whatever those before it take."""
        return self is other or list(Access).index(self) >= list(Access).index(other)


ACCESS_PATTERN = r"(?:_unaligned-(?P<unaligned>a|b|ab))?(?:_any-(?P<strided>a|b|ab))?"


def access_of(name: str, unaligned: str, strided: str) -> Access:
    """An instance names the operands that it loads in each of the slower ways."""
    if name in strided:
        return Access.ANY_STRIDES
    return Access.UNALIGNED if name in unaligned else Access.ALIGNED


def access_suffix(unaligned: str, strided: str) -> str:
    """For an id."""
    return f"_unaligned-{unaligned}" * bool(unaligned) + f"_any-{strided}" * bool(strided)


def slower_operands(problem: GemmProblem, fastest: Callable[[Matrix], Access]) -> tuple[str, str]:
    """Those that a kernel must load unaligned, and those that it must load element by element."""
    a, b = fastest(problem.a), fastest(problem.b)
    unaligned, strided = (
        "a" * (a is access) + "b" * (b is access)
        for access in (Access.UNALIGNED, Access.ANY_STRIDES)
    )
    return unaligned, strided
