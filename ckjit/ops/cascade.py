"""When a kernel sums in a cascade: see kernel_src/common/cascade.h."""

# Up to so many additions to one running state, its rounding stays within a few ulps.
_MOST_PLAIN_ADDITIONS = 128


def needs_cascade(additions: int) -> bool:
    return additions > _MOST_PLAIN_ADDITIONS
