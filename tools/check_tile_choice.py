"""Compares the default gemm tile with those that won when AMD tuned on real cards.

    python tools/check_tile_choice.py WINNERS.jsonl [--fitted]

Each line has arch, cu_count, dtype, M, N, K, tile_m and tile_n. A checksum of the shape halves the
rows. The constants of ckjit/products/tiled_ranking.py were fitted to one half, which --fitted
prints, and are judged by the other. gfx942's list of tiles was chosen with both in view.
"""

import argparse
import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from amd_code.cases import case_of_workload
from workloads import Gemm

from ckjit.cli.output import print_table
from ckjit.ops.gemm.repack import Repacked
from ckjit.products.tiled import TiledGemm
from ckjit.targets import find_target

NEAR, THIN_SIDE = 1.5, 64


def is_fitted(row: dict[str, Any]) -> bool:
    return zlib.crc32(f"{row['M']}x{row['N']}x{row['K']}".encode()) % 2 == 0


def is_near_winner(row: dict[str, Any]) -> bool:
    """Whether the two tiles' areas are within NEAR times each other."""
    target = find_target(row["arch"])._replace(compute_units=row["cu_count"])
    default = case_of_workload(
        Gemm("", row["M"], row["N"], row["K"], row["dtype"]), target
    ).instance
    inner = default.inner if isinstance(default, Repacked) else default
    if not isinstance(inner, TiledGemm):
        return False
    areas = inner.tile[0] * inner.tile[1], row["tile_m"] * row["tile_n"]
    return bool(max(areas) <= NEAR * min(areas))


def main() -> None:
    parser = argparse.ArgumentParser(description=f"For shapes with both sides over {THIN_SIDE}.")
    parser.add_argument("winners", type=Path)
    parser.add_argument(
        "--fitted", action="store_true", help="the rows that the rule was fitted to"
    )
    arguments = parser.parse_args()
    near = defaultdict(list)
    for row in map(json.loads, arguments.winners.read_text().splitlines()):
        if min(row["M"], row["N"]) > THIN_SIDE and is_fitted(row) == arguments.fitted:
            near[row["arch"]].append(is_near_winner(row))
    shares = [(arch, len(each), f"{sum(each) / len(each):.1%}") for arch, each in near.items()]
    print_table(("arch", "rows", f"within {NEAR} x"), shares)


if __name__ == "__main__":
    main()
