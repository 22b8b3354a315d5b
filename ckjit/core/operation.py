"""An operation's declaration: its public function's signature, and a subclass of Operation."""

import inspect
import re
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ckjit.arrays.coding import Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.core.instance import Instance, ProblemT
from ckjit.core.parameters import SCALES_OUT, ArrayKind, Bound, Kind, Output, Scalar, Updated
from ckjit.core.plan import Plan
from ckjit.core.quantized import OUT_SCALE, Quantizable, check_parts, valid_part, with_stand_ins
from ckjit.core.sharding import Sharding
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.targets import Target

Arguments = dict[str, Any]
"""Those of a call, by name."""
Choices = Mapping[str, Sequence[Any]]
KindT = TypeVar("KindT", bound=Kind)


class Parameter(NamedTuple):
    name: str
    kind: Kind
    default: Any
    is_positional: bool

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    like: str | None = None
    """The array whose order in memory it takes. Otherwise it is row-major."""


class Request(NamedTuple):
    """A call's checked arguments, with its arrays and scalars under the names of their slots."""

    operation: "Operation[Any]"
    arrays: dict[str, Any]
    """The first decides the kind of the results."""
    scalars: dict[str, float]
    options: Any
    """A named tuple, with a field for each parameter that is an option."""


class Operation(ABC, Generic[ProblemT]):
    """What an operation is beyond its signature. docs/adding-an-operation.md walks through one."""

    function: Callable[..., Any]
    data: str = ""
    """The array whose type and shape a manifest gives. By default, the last that is required."""
    has_one_result: ClassVar[bool] = False
    """Whatever the arguments. Its PyTorch op then returns a tensor, and not a list."""
    works_in_place: ClassVar[frozenset[tuple[str, str]]] = frozenset()
    """Pairs of a written array and an input that may be one and the same, with no copy made."""
    algorithm_fields: ClassVar[Choices] = {}
    """The attributes by which a kernel set may name instances, with their values."""
    id_differences: ClassVar[str] = ""
    """A pattern for what an instance's id or its main kernel's has, and the other lacks."""
    coding_options: ClassVar[tuple[str, ...]] = ()
    """The options that make the first result a Quantized, unless they are None."""
    result_coding: Callable[..., Coding]
    """Gives the first result's, from the data's shape and those. `results` then starts with its
    values and its scale, and `dtype` is the scale's."""
    autocast: ClassVar[str | None] = None
    """In ckjit.torch: "widens" 16-bit data on a GPU, or "warns" that it does not narrow fp32."""
    narrowed: ClassVar[tuple[str, ...]] = ()
    """The arrays that autocast narrows there, as it does a linear layer's."""

    def __init__(self, declared: Callable[..., Any]) -> None:
        self.name, self.signature = declared.__name__, inspect.signature(declared)
        self.parameters: dict[str, Parameter] = {}
        for name, it in self.signature.parameters.items():
            if name not in ("instance", "stream"):
                kind, is_positional = it.annotation.__metadata__[0], it.kind != it.KEYWORD_ONLY
                self.parameters[name] = Parameter(name, kind, it.default, is_positional)
        self.array_kinds = self.kinds(ArrayKind)
        self.required = [name for name in self.array_kinds if self.parameters[name].is_required]
        """The arrays that every call has."""
        self.data = self.data or self.required[-1]
        self.dtypes = self.array_kinds[self.data].dtypes
        """Those of its data, the most usual first."""
        self._outputs = list(dict.fromkeys(["out", *self.kinds(Output)]))
        self.updated = tuple((name, kind.switch) for name, kind in self.kinds(Updated).items())
        self.quantizable = list(self.kinds(Quantizable))
        self._outputs += [OUT_SCALE] * ("out" in self.quantizable)
        options = [name for name, each in self.parameters.items() if each.kind.is_option]
        options += ["quantized"] * bool(self.quantizable)
        self._options: Any = namedtuple("Options", options)  # type: ignore[misc]
        self._out_scales = [name for name, it in self.kinds(Scalar).items() if it is SCALES_OUT]

    def __reduce__(self) -> Any:
        return getattr, (self.function, "operation")

    @abstractmethod
    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        """Returns what a call gives, `out` first, which has `dtype` if one was asked for.

        Sizes may be PyTorch's symbols, so it is for `check_layouts` to compare them.
        """

    @abstractmethod
    def describe(self, layouts: Layouts, options: Any) -> ProblemT:
        """Returns the problem, which is all that instances see. `layouts` includes the results."""

    @abstractmethod
    def instances(self, problem: ProblemT, target: Target) -> Sequence[Instance[ProblemT]]:
        """Returns the instances that can serve the problem, the default first. Never empty."""

    def default_instance(self, problem: ProblemT, target: Target) -> Instance[ProblemT]:
        """Returns the first of `instances`, for an operation that finds it more quickly alone."""
        return self.instances(problem, target)[0]

    def check_arguments(self, request: Request) -> None:
        """Refuses arguments that are each valid, but do not go together. It sees no layout."""
        return

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        """Refuses inputs whose shapes do not go together. Their types are already checked."""
        return

    def parse_id(self, id: str) -> Instance[ProblemT] | None:
        """Returns the instance of an id, for an operation with more than it lists."""
        return None

    def stand_ins(
        self, problem: ProblemT, target: Target, cached_ids: Callable[[], list[str]]
    ) -> Iterator[Instance[ProblemT]]:
        """Yields what a frozen process may try, the best first. `cached_ids` is slow."""
        return iter(self.instances(problem, target))

    def equivalent_problems(self, problem: ProblemT) -> list[ProblemT]:
        """Returns other descriptions of the same call, whose kernels give the same bits."""
        return []

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        """Yields plans whose kernels depend on no size, stride or alignment, the best first.

        Every call with these types, ranks and options has the same kernels, in some order.
        """
        return iter(())

    def flops(self, problem: ProblemT) -> int | None:
        """Returns the count of arithmetic operations, if it says more than that of elements."""
        return None

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        """Returns made-up values for an array that cannot hold just any, such as indices."""
        return drawn

    def made_up_values(self, slot: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        """The same for any slot, those of a Quantized included."""
        name, _, part = slot.partition(".")
        if coding := dict(getattr(options, "quantized", ())).get(name):
            return valid_part(part or "values", coding, drawn)
        return self.valid_values(slot, drawn, with_stand_ins(layouts, options), options)

    def is_exact_on_integers(self, options: Any) -> bool:
        """Whether every order of its sums gives the same bits, so that tuning compares on those."""
        return False

    def with_batch_axis(self, arguments: Arguments, batched: set[str]) -> Arguments | None:
        """Returns one call for vmap's many, or None. Those in `batched` have a new first axis."""
        axis = arguments.get("axis", ())
        if batched != set(self.required) or axis == ():
            return None
        if not (rank := arguments[self.data].ndim - 1):
            return None
        axes = checks.distinct_axes(range(rank) if axis is None else axis, (1,) * rank)
        return arguments | {"axis": [each + 1 for each in sorted(axes)]}

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        """Yields the ways to divide a call between devices. With none, each makes all of it."""
        return iter(())

    def kinds(self, of: type[KindT]) -> dict[str, KindT]:
        return {name: kind for name, kind, *_ in self.parameters.values() if isinstance(kind, of)}

    def bind(self, arguments: Mapping[str, Any]) -> Request:
        """Checks a call's arguments, given by name. An array may be a Layout."""
        _, scalars, options = self._bound_defaults
        arrays = {name: arguments[name] for name in self.required}
        bound = Bound(arrays, scalars.copy(), options.copy())
        for name, kind, default, _ in self.parameters.values():
            value = arguments.get(name, default)
            if value is not default or not kind.stands_alone:
                kind.bind(name, value, bound)
        request = Request(self, bound.arrays, bound.scalars, self._options(**bound.options))
        self.check(request)
        return request

    @cached_property
    def _bound_defaults(self) -> Bound:
        bound = Bound({}, {}, {"quantized": ()} if self.quantizable else {})
        for each in self.parameters.values():
            if each.kind.stands_alone and not each.is_required:
                each.kind.bind(each.name, each.default, bound)
        return bound

    def check(self, request: Request) -> None:
        for name in self._out_scales:
            if request.scalars[name] and "out" not in request.arrays:
                raise ArgumentError(
                    f"{name} is {request.scalars[name]:g}, but there is no out to scale; pass out="
                )
        self.check_arguments(request)

    def reads_out(self, scalars: Mapping[str, Any]) -> bool:
        return any(map(scalars.get, self._out_scales))

    def written(self, options: Any) -> list[str]:
        """Returns the names of the arrays that are written, if they are given."""
        updated = [name for name, on in self.updated if getattr(options, on) is not False]
        return self._outputs + updated

    def result_layouts(self, layouts: Layouts, options: Any) -> Layouts:
        """Checks the arrays, and returns the results' layouts, whether given or to be made."""
        codings, given = dict(getattr(options, "quantized", ())), layouts
        for name, each in codings.items():
            check_parts(layouts, name, each)
        layouts = with_stand_ins(layouts, options)
        coding = self.coding_for(layouts, options)
        for name in filter(layouts.get, self.array_kinds):
            if name not in codings and not (coding and name == "out"):
                checks.require_type(layouts[name].dtype, name, self.array_kinds[name].dtypes)
        self.check_layouts(layouts, options)
        if "out" in codings and codings["out"] != coding:
            raise ArgumentError(
                "out is a Quantized of another format, block or order than this call gives; pass "
                "the result of a like call, or leave it out"
            )
        typed = OUT_SCALE if coding else "out"
        dtype, out = options.dtype, layouts.get(typed)
        if dtype is not None:
            checks.require_type(dtype, "dtype", self.array_kinds["out"].dtypes)
            if out and out.dtype != dtype:
                raise ArgumentTypeError(
                    f"{typed} is {out.dtype.name}, but dtype is {dtype.name}; leave dtype out"
                )
        results = {
            name: layouts[it.like].dense_like(it.dtype) if it.like else Layout.row_major(*it[:2])
            for name, it in self.results(layouts, options, out.dtype if out else dtype).items()
        }
        for name in filter(given.get, ("out", OUT_SCALE)):
            checks.require_shape(given[name], name, results[name].shape, "the result's")
            if coding:
                checks.require_type(given[name].dtype, name, [results[name].dtype])
            results[name] = given[name]
        for name in filter(given.get, self.written(options)):
            checks.require_own_elements(given[name], name)
        return results

    def coding_for(self, layouts: Layouts, options: Any) -> Coding | None:
        """Returns the first result's, if it is a Quantized."""
        given = [getattr(options, name) for name in self.coding_options]
        if not (given and given[0]):
            return None
        return self.result_coding(tuple(layouts[self.data].shape), *given)

    def id_in_common(self, id: str) -> str:
        """Returns what the ids of an instance and its main kernel share, from either."""
        return _without(self.id_differences, id)


@lru_cache(maxsize=4096)
def _without(pattern: str, id: str) -> str:
    return re.sub(pattern, "", id)


@cache
def part_of(operation: Operation[Any], module: str, default: Any) -> Any:
    """Returns a part of the declaration that few calls need, and so is imported on first use.

    The part "form" of the operation Gemm is the class GemmForm, in form.py of the same folder.
    """
    from importlib.util import find_spec

    folder = type(operation).__module__
    exists = hasattr(import_module(folder), "__path__") and find_spec(f"{folder}.{module}")
    found = import_module(f"{folder}.{module}") if exists else None
    return getattr(found, type(operation).__name__ + module.title(), default)(operation)
