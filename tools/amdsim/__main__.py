"""Runs a command with simulated cards in place of the machine's own."""

import argparse
import os
import subprocess
import sys
import tempfile

from amdsim import environment


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m amdsim", description=__doc__)
    parser.add_argument(
        "--card",
        action="append",
        required=True,
        help="gfx942, or gfx942,cus=38,memory=64MiB; repeat it for several devices",
    )
    parser.add_argument("command", nargs="+", metavar="-- COMMAND")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="amdsim-") as folder:
        try:
            variables = environment(folder, options.card)
            status = subprocess.call(options.command, env=os.environ | variables)
        except (ValueError, FileNotFoundError) as error:
            parser.error(str(error))
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
