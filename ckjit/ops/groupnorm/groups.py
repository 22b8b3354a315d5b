"""Arrays as (samples, groups, a group's channels, ...), and as (samples, channels, ...)."""

from ckjit.arrays.layout import Layout, Layouts


def by_group(layouts: Layouts, channel_axis: int, groups: int) -> Layouts:
    """Returns the call's layouts with the channels split, where weight and bias broadcast."""
    found, rank = dict(layouts), len(layouts["x"].shape)
    for name in filter(layouts.get, ("x", "dy", "out")):
        axes = list(zip(layouts[name].shape, layouts[name].strides, strict=True))
        channels = _split(*axes.pop(channel_axis), groups)
        found[name] = _with_axes(layouts[name], [axes[0], *channels, *axes[1:]])
    for name in filter(layouts.get, ("weight", "bias")):
        channels = _split(layouts[name].shape[0], layouts[name].strides[0], groups)
        found[name] = _with_axes(layouts[name], channels + [(1, 0)] * (rank - 2))
    return found


def by_channel(grouped: Layout) -> Layout:
    samples, (groups, _), (size, step), *rest = zip(grouped.shape, grouped.strides, strict=True)
    return _with_axes(grouped, [samples, (groups * size, step), *rest])


def _split(channels: int, step: int, groups: int) -> list[tuple[int, int]]:
    return [(groups, channels // groups * step), (channels // groups, step)]


def _with_axes(layout: Layout, axes: list[tuple[int, int]]) -> Layout:
    shape, strides = zip(*axes, strict=True)
    return layout._replace(shape=shape, strides=strides)
