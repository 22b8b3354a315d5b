"""The fast path of a call that has run before: guards, allocations, patches and launches."""

import re
import struct
from functools import partial
from typing import Any, cast

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries import fast_library_of
from ckjit.arrays.libraries.library import FastLibrary
from ckjit.arrays.quantized import Quantized
from ckjit.core import checks
from ckjit.core.operation import Arguments, Request
from ckjit.core.parameters import Option, Scalar
from ckjit.core.plan import TensorMap
from ckjit.core.quantized import with_quantized_first
from ckjit.errors import Error
from ckjit.jit.fast_paths import CallPath, PathWriter, about
from ckjit.launch.loaded import LoadedPlan
from ckjit.runtime.cuda import CudaFrame
from ckjit.runtime.launching import WORD_BYTES
from ckjit.support.generated import generate

_IMMUTABLE = (float, int, np.generic)
_NUMERIC = (int, float, np.number, np.bool_, tuple)


class _Frames:
    """A call's packed launches. A launch lets other threads run, so each takes a set for itself."""

    def __init__(self, loaded: LoadedPlan, request: Request, slots: Any, *addresses: int) -> None:
        self._loaded, self._request = loaded, request._replace(scalars=request.scalars.copy())
        declared = request.operation.kinds(Scalar)
        self._scalars: dict[str, tuple[Any, list[Any]]] = {
            name: (declared[name].convert if name in declared else checks.real_number, [])
            for name in request.scalars
        }
        self.held: list[object] = [self._scalars] * len(request.scalars)
        """The argument whose value each scalar has, if it cannot have changed since."""
        self.launches = []
        values = request.scalars | dict(zip(slots, addresses, strict=True))
        for launch in loaded.launches:
            frame, movers = launch.launcher.new_frame(), {}
            frame.fill(*launch.geometry, launch.filled(values))
            for offset, code, part in launch.open_parts:
                if isinstance(part, TensorMap):
                    movers[offset] = cast(CudaFrame, frame).tensor_map_mover(offset)
                elif part.name in self._scalars:
                    write = partial(struct.Struct(f"<{code}").pack_into, frame.words, offset)
                    self._scalars[part.name][1].append(write)
            self.launches.append((frame, frame.words, frame.stream_word, frame.try_launch, movers))

    def patch(self, *given: Any) -> bool:
        """Checks and writes the scalars. After False, these frames are of no more use."""
        request, held = self._request, self.held
        try:
            for at, (name, (convert, writes)) in enumerate(self._scalars.items()):
                if (value := given[at]) is not held[at]:
                    number = request.scalars[name] = convert(value, name)
                    held[at] = value if isinstance(value, _IMMUTABLE) else self._scalars
                    for write in writes:
                        write(number)
            self._loaded.check_range(request.scalars)
            request.operation.check(request)
        except (Error, OverflowError):
            return False
        return True


class CallWriter(PathWriter):
    """In the text a parameter has _ after its name, so that it hides none of the text's own."""

    def __init__(self, loaded: LoadedPlan, arguments: Arguments, request: Request) -> None:
        """`arguments` are all those of a call that has just run, in the order of its signature."""
        self._library = cast(FastLibrary, fast_library_of(list(request.arrays.values())))
        renamed = [name + "_" * (name != "stream") for name in arguments]
        super().__init__(renamed, self._library, loaded.device)
        self._loaded, self._arguments, self._request = loaded, arguments, request
        self._layouts = dict(loaded.spec.layouts)
        self.numbers = {name: at for at, name in enumerate(request.arrays)}
        self._written = list(filter(self._layouts.get, request.operation.written(request.options)))

    def write(self, otherwise: CallPath) -> CallPath:
        written = [self.numbers[name] for name in self._written]
        self.check_arguments()
        arrays = dict(enumerate(self._request.arrays.values()))
        operation, options = self._request.operation, self._request.options
        keyed = 0 if getattr(options, "quantized", ()) else len(operation.required)
        self.guard(arrays, self.text.layout, written, keyed)
        self.check_overlap()
        self.allocate()
        self.launch()
        results = ", ".join(f"array{self.numbers[name]}" for name in self._loaded.results)
        if coding := operation.coding_for(self._layouts, options):
            results = f"{self.constant(partial(with_quantized_first, coding))}(out_, {results})"
        name = f"fast_{operation.name}"
        return self.finish(name, written, len(self._loaded.launches), results, otherwise)

    def check_arguments(self) -> None:
        """Options are known to be equal, but so are 1 and True."""
        request, constant, differences = self._request, self.constant, []
        fetches: dict[str, str] = {}
        # An expression in the parameters gives, on these arguments, what later ones must.
        given = {f"{name}_": value for name, value in self._arguments.items()}

        def differs(expression: str) -> str:
            read = generate("read", ", ".join(given), [f"return {expression}"], {})
            return f"{expression} != {constant(read(**given))}"

        for name, kind, *_ in request.operation.parameters.values():
            value, variable = self._arguments[name], f"{name}_"
            is_other_type = f"type({variable}) is not {constant(type(value))}"
            if isinstance(kind, Option) and isinstance(value, _NUMERIC):
                is_other = differs(f"repr({variable})") if type(value) is tuple else is_other_type
                differences.append(f"{variable} is not {constant(value)} and {is_other}")
            elif not isinstance(kind, Option | Scalar):
                differences.append(f"{variable} is not None" if value is None else is_other_type)
                if isinstance(value, Quantized):
                    differences.append(differs(f"{variable}.coding"))
                    for at, slot in enumerate(value.coding.slots(name)):
                        fetches[slot] = f"{variable}.arrays[{at}]"
                elif kind.fact and value is not None:
                    differences.append(differs(kind.fact.format(variable)))
        self.pass_on_if(*differences)

        variables = {name: f"array{at}" for name, at in self.numbers.items()}
        variables |= {name: f"scalar{at}" for at, name in enumerate(request.scalars)}
        for slot, variable in variables.items():
            fetch = fetches.get(slot) or re.sub(r"^\w+", r"\g<0>_", slot)
            if slot in self._arguments and slot not in fetches:
                self.lines.append(f"{variable} = {fetch}")
            else:
                self.lines += [f"try: is_other = {differs(f'type({fetch})')}; {variable} = {fetch}"]
                self.lines.append("except LookupError: is_other = True")
                self.pass_on_if("is_other")

    def check_overlap(self) -> None:
        for name in self._written:
            low, high = self._layouts[name].byte_range()
            for other, layout in self._layouts.items():
                if other != name:
                    other_low, other_high = layout.byte_range()
                    least, most = self.constant(low - other_high), self.constant(high - other_low)
                    distance = f"address{self.numbers[other]} - address{self.numbers[name]}"
                    in_place = (name, other) in self._request.operation.works_in_place
                    may_be_same = in_place and layout == self._layouts[name]
                    overlaps = f"{least} < {distance} < {most}"
                    self.pass_on_if(f"{overlaps} and {distance}" if may_be_same else overlaps)

    def allocate(self) -> None:
        loaded, library = self._loaded, self._library
        made = {name: it for name, it in loaded.results.items() if name not in self.numbers}
        makers = {name: library.maker(layout, loaded.device) for name, layout in made.items()}
        if loaded.workspace_bytes:
            workspace = Layout.of_bytes(loaded.workspace_bytes)
            makers[""] = library.workspace_maker(workspace, loaded.device)
        for name, maker in makers.items():
            at = self.numbers[name] = len(self.numbers)
            self.lines.append(f"array{at} = {self.constant(maker)}(handle, stream)")
            self.lines.append(f"address{at} = {about(at, self.text.address)}")
        for name, offset in loaded.workspace_offsets.items() if loaded.workspace_bytes else ():
            at = self.numbers[name] = len(self.numbers)
            self.lines.append(f"address{at} = address{self.numbers['']} + {self.constant(offset)}")

    def launch(self) -> None:
        numbers, idle = self.numbers, self.constant([])
        without_data = self._request._replace(arrays=self._layouts)
        pack = self.constant(partial(_Frames, self._loaded, without_data, list(numbers)))
        addresses = ", ".join(f"address{each}" for each in numbers.values())
        self.lines.append(f"try: frames = {idle}.pop()")
        self.lines.append(f"except IndexError: frames = {pack}({addresses})")
        if scalars := [f"scalar{at}" for at in range(len(without_data.scalars))]:
            changed = " or ".join(f"{name} is not held[{at}]" for at, name in enumerate(scalars))
            self.lines.append("held = frames.held")
            self.pass_on_if(f"({changed}) and not frames.patch({', '.join(scalars)})")
        for at, launch in enumerate(self._loaded.launches):
            self.lines.append(f"frame, words, stream_word, launch, movers = frames.launches[{at}]")
            for offset, _, part in launch.open_parts:
                if isinstance(part, TensorMap):
                    self.lines.append(f"movers[{offset}](address{numbers[part.slot.name]})")
                elif part.name in numbers:
                    word = offset // WORD_BYTES
                    self.lines.append(f"words[{word}] = address{numbers[part.name]}")
            self.lines += ["stream_word[0] = handle", "if launch(): frame.launch(handle)"]
        self.lines.append(f"{idle}.append(frames)")
