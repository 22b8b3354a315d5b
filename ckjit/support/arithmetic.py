"""Rounding of integers."""


def ceil_div(total: int, piece: int) -> int:
    return -(-total // piece)


def round_up(total: int, piece: int) -> int:
    return ceil_div(total, piece) * piece


def power_of_two_from(count: int) -> int:
    """Returns the lowest power of two that is `count` or more."""
    return 1 << max(0, count - 1).bit_length()


def power_of_two_up_to(count: int) -> int:
    """Returns the highest power of two that is `count` or less, and at least 1."""
    return 1 << max(0, count.bit_length() - 1)
