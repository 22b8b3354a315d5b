"""Draws the ratios of a run of bench_peers.py, as an SVG chart.

    python tools/chart.py ROWS.json CHART.svg [--by-tokens]

It has a bar for each row but those of gemm-models. --by-tokens has a dot for each of those.
"""

import argparse
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

WIDTH, TOP, ROW_HEIGHT, BAR_HEIGHT = 760, 50, 16, 11
LABELS_END, PARITY, PER_DOUBLING = 290, 430, 130
TICKS = (0.5, 0.75, 1, 1.5, 2, 3, 4)
MODELS, DOTS_HEIGHT, DOTS_LEFT, DOTS_PARITY, DOTS_PER_DOUBLING = "gemm-models", 400, 50, 260, 300
TOKEN_TICKS, DOT_TICKS, PER_FOURFOLD = (
    (1, 4, 16, 64, 256, 1024, 4096),
    (0.8, 0.9, 1, 1.2, 1.4, 1.6),
    112,
)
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


def page(height: int, title: str, parts: list[str]) -> str:
    start = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="11" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH / 2, 18, title, "middle", "bold"),
    ]
    return "\n".join([*start, *parts, "</svg>\n"])


def bars(rows: list[dict[str, Any]]) -> str:
    lines, parts = list(lines_of([row for row in rows if row["group"] != MODELS])), []
    height = TOP + ROW_HEIGHT * (len(lines) + 1)
    for tick in TICKS:
        x, colour = x_of(tick), INK if tick == 1 else GRID
        parts.append(f'<path d="M{x:g} {TOP - 4}V{height - 8}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 10, f"{tick:g}", "middle"))
    for number, line in enumerate(lines, 1):
        y = TOP + number * ROW_HEIGHT
        parts += [text(8, y, line, weight="bold")] if isinstance(line, str) else bar(line, y)
    return page(height, "The better peer's time over ckjit's", parts)


def dots(rows: list[dict[str, Any]]) -> str:
    def place(tokens: int, ratio: float) -> tuple[float, float]:
        """On log scales. Outliers are cut short."""
        height = DOTS_PER_DOUBLING * math.log2(min(max(ratio, DOT_TICKS[0]), DOT_TICKS[-1]))
        return round(DOTS_LEFT + PER_FOURFOLD * math.log(tokens, 4), 1), round(
            DOTS_PARITY - height, 1
        )

    parts = [text(WIDTH / 2, DOTS_HEIGHT - 8, "tokens", "middle")]
    for tick in DOT_TICKS:
        (right, y), colour = place(TOKEN_TICKS[-1], tick), INK if tick == 1 else GRID
        parts.append(f'<path d="M{DOTS_LEFT} {y:g}H{right:g}" stroke="{colour}"/>')
        parts.append(text(DOTS_LEFT - 10, y + 4, f"{tick:g}", "end"))
    parts += [text(place(it, 1)[0], DOTS_HEIGHT - 26, f"{it:,}", "middle") for it in TOKEN_TICKS]
    for row in (each for each in rows if each["group"] == MODELS):
        x, y = place(int(re.findall(r"(\d+)x", row["workload"])[0]), row["ratio"])
        colour, label = FASTER if row["ratio"] >= 1 else SLOWER, escape(row["workload"])
        parts.append(
            f'<circle cx="{x:g}" cy="{y:g}" r="3" fill="{colour}"><title>{label}</title></circle>'
        )
    return page(DOTS_HEIGHT, "cuBLAS's time over ckjit's, on the linear layers of models", parts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a run of bench_peers.py.")
    parser.add_argument("rows", type=Path, help="what its --json wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    parser.add_argument("--by-tokens", action="store_true", help=f"draw {MODELS}")
    arguments = parser.parse_args()
    if arguments.chart.is_file() and not b"<svg".startswith(arguments.chart.read_bytes()[:4]):
        parser.error(f"{arguments.chart} exists, and is not a chart; name another file")
    draw = dots if arguments.by_tokens else bars
    arguments.chart.write_text(draw(json.loads(arguments.rows.read_bytes())))


if __name__ == "__main__":
    main()
