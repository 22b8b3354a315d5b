"""Draws the ratios of a run of bench_peers.py, as an SVG chart with a bar for each row.

python tools/chart.py ROWS.json CHART.svg
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

WIDTH, TOP, ROW_HEIGHT, BAR_HEIGHT = 760, 50, 16, 11
LABELS_END, PARITY, PER_DOUBLING = 290, 430, 130
TICKS = (0.5, 0.75, 1, 1.5, 2, 3, 4)
FASTER, SLOWER, INK, GRID = "#2a7ab0", "#d1600a", "#222", "#ddd"


def x_of(ratio: float) -> float:
    """On a log scale, so that a gain and the matching loss are as long. Outliers are cut short."""
    return round(PARITY + PER_DOUBLING * math.log2(min(max(ratio, TICKS[0]), TICKS[-1])), 1)


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'


def lines_of(rows: list[dict[str, Any]]) -> Iterator[str | dict[str, Any]]:
    """Each group's name, and then its rows."""
    for group in dict.fromkeys(row["group"] for row in rows):
        yield group
        yield from (row for row in rows if row["group"] == group)


def bar(row: dict[str, Any], y: float) -> Iterator[str]:
    ratio = row["ratio"]
    left, right = sorted((x_of(1), x_of(ratio)))
    box = f'x="{left:g}" y="{y - BAR_HEIGHT + 1}" width="{right - left:g}" height="{BAR_HEIGHT}"'
    yield f'<rect {box} fill="{FASTER if ratio >= 1 else SLOWER}"/>'
    yield text(LABELS_END, y, row["workload"], "end")
    yield text(right + 5, y, f"{ratio:.2f}")


def chart(rows: list[dict[str, Any]]) -> str:
    lines = list(lines_of(rows))
    height = TOP + ROW_HEIGHT * (len(lines) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="11" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH / 2, 18, "The better peer's time over ckjit's", "middle", "bold"),
    ]
    for tick in TICKS:
        x, colour = x_of(tick), INK if tick == 1 else GRID
        parts.append(f'<path d="M{x:g} {TOP - 4}V{height - 8}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 10, f"{tick:g}", "middle"))
    for number, line in enumerate(lines, 1):
        y = TOP + number * ROW_HEIGHT
        parts += [text(8, y, line, weight="bold")] if isinstance(line, str) else bar(line, y)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a run of bench_peers.py.")
    parser.add_argument("rows", type=Path, help="what its --json wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    if arguments.chart.is_file() and not b"<svg".startswith(arguments.chart.read_bytes()[:4]):
        parser.error(f"{arguments.chart} exists, and is not a chart; name another file")
    arguments.chart.write_text(chart(json.loads(arguments.rows.read_bytes())))


if __name__ == "__main__":
    main()
