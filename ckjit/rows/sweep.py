"""The pass over every element of a norm with channels: kernel_src/rows/sweep.h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.core import axes
from ckjit.core.axes import Axes, Axis, Divisor
from ckjit.core.plan import Launch
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.targets import MAX_GRID_YZ, Target, max_grid_x

_THREADS = 128


@dataclass(frozen=True)
class Sweep:
    axes: Axes
    samples: Axis | None
    """The first axis, if the formulas change along it. It is then not among `axes`."""
    outputs: int
    width: int
    elements_per_channel: int
    """In one run of memory."""
    channels: int
    follows_reduction: bool
    result_fits_cache: bool
    is_general: bool

    @classmethod
    def of(
        cls,
        outputs: Sequence[Layout],
        inputs: Sequence[Layout],
        channel_axis: int,
        target: Target,
        *,
        is_general: bool,
        follows_reduction: bool = True,
        by_sample: bool = False,
    ) -> "Sweep":
        """It follows the order of the first input."""
        layouts, x = [*outputs, *inputs], len(outputs)
        strides = zip(*(each.strides for each in layouts), strict=True)
        every = [Axis(*axis) for axis in zip(layouts[0].shape, strides, strict=True)]
        samples, own = every[:by_sample], every[by_sample:]
        order = sorted(range(by_sample, len(every)), key=lambda at: every[at].rank_in(x))
        run = axes.count(every[at] for at in order[: order.index(channel_axis)])
        inner, *outer = walked = axes.merged(own, x, len(layouts))

        width = VECTOR_BYTES // max(each.dtype.itemsize for each in layouts)
        # With one axis, the kernel takes the elements after the last whole vector one by one.
        whole = inner if outer else inner._replace(size=width)
        outer += [each for each in samples if each.size > 1]
        width = axes.vector_width(width, whole, outer, range(len(layouts)))
        if is_general:
            walked = axes.padded(walked, len(own))
        width = width if all(each.aligned for each in layouts) and not is_general else 1
        sizes = len(outputs), width, max(1, run), max(1, every[channel_axis].size)
        switches = follows_reduction, target.can_cache(layouts[0].nbytes), is_general
        return cls(walked, samples[0] if samples else None, *sizes, *switches)

    @property
    def inputs(self) -> int:
        return len(self.axes[0].strides) - self.outputs

    @property
    def one_channel(self) -> bool:
        return self.elements_per_channel % self.width == 0

    @property
    def periodic(self) -> bool:
        """If a wave sees one channel or two, asking again for each vector costs little."""
        is_short = self.elements_per_channel < 32 * self.width and not self.is_general
        return not self.one_channel or is_short

    @property
    def period(self) -> int:
        repeat = math.lcm(self.elements_per_channel * self.channels, self.width)
        return round_up(_THREADS * self.width, repeat if self.periodic else 1)

    @property
    def lines(self) -> int:
        """To a thread: enough to repay preparing a formula for each element of a vector."""
        return 4 if self.one_channel else 8 // self.inputs

    @property
    def wide(self) -> bool:
        reach = axes.count(self.axes) + self.lines * self.period
        return self.is_general or axes.needs_wide_offsets((*self.axes, self._samples), reach)

    @property
    def name(self) -> str:
        channels = "one-channel" if self.one_channel else "many-channels"
        return (
            f"sweep-{channels}{'-periodic' * self.periodic}_vector{self.width}_axes{len(self.axes)}"
            f"{'_wide' * self.wide}{'_large' * (not self.result_fits_cache)}"
        )

    @property
    def cpp(self) -> str:
        sizes = (len(self.axes), self.outputs, self.inputs, _THREADS, self.lines, self.width)
        switches = (self.one_channel, self.periodic, self.follows_reduction, self.result_fits_cache)
        listed = ", ".join(map(str, (axes.offset_type(self.wide), *sizes, *switches)))
        return f"Sweep<{listed.lower()}, {int(self.samples is not None)}>"

    @property
    def _samples(self) -> Axis:
        return self.samples or Axis(1, (0,) * len(self.axes[0].strides))

    def launch(self, path: str, id: str, arguments: tuple[Any, ...], **parameters: Any) -> Launch:
        """For a template whose arguments follow the mapping."""
        elements, vectors_per_line = axes.count(self.axes), self.period // self.width
        shares = round_up(ceil_div(elements, self.lines * self.period) * vectors_per_line, _THREADS)
        divisors = map(Divisor, (vectors_per_line, self.elements_per_channel, self.channels))
        counts = (elements, self.period, shares)
        packed = axes.pack(self.wide, *counts, *divisors, *self.axes, self._samples)

        def kernel(sweep: Sweep) -> Kernel:
            return built_in_kernel(
                path, f"{id}_{sweep.name}", MAPPING=sweep.cpp, THREADS=_THREADS, **parameters
            )

        def twin() -> Kernel:
            return kernel(replace(self, result_fits_cache=not self.result_fits_cache))

        layers = ceil_div(self._samples.size, MAX_GRID_YZ)
        blocks = min(shares // _THREADS, max_grid_x(_THREADS))
        grid = (blocks, ceil_div(self._samples.size, layers), layers)
        return Launch(kernel(self), grid, _THREADS, (packed, *arguments), 0, Start.EARLY, twin)
