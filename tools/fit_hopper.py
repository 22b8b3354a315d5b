"""Fits the network of ckjit/ops/gemm/sm90_cost.py to timings of random products.

    python tools/time_hopper.py TIMINGS.jsonl          # on an H100
    python tools/fit_hopper.py TIMINGS.jsonl... [--write]

It fits the geometric mean of the throttled and the rested time. A fifth of the products are kept
from the fit, and judge it. --write replaces ckjit's weights.
"""

import argparse
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from time_hopper import TARGET, spec_of
from workloads import Gemm

from ckjit.ops.gemm import sm90_cost
from ckjit.ops.gemm.sm90 import Sm90Gemm

WIDTHS, STEPS, PRODUCTS_PER_STEP, HELD_OUT_EVERY = (48, 32), 50_000, 64, 5
# An error that all of a product's instances share changes no choice.
SHARED_ERROR_FORGIVEN = 0.8


class Timings(NamedTuple):
    """Each has a row for each product, padded with instances of no weight."""

    inputs: Any
    estimated: Any
    measured: Any
    """Both are logarithms of microseconds."""
    weight: Any


def read(paths: list[Path]) -> Timings:
    rows = []
    for line in (each for path in paths for each in path.read_text().splitlines()):
        workload, times, rested = json.loads(line)
        problem = spec_of(Gemm(**workload)).problem
        product = sm90_cost.Product.of(problem)
        instances: list[Any] = [Sm90Gemm.from_id(id) for id in times]
        blocks = sm90_cost.Blocks([it.block_for(problem) for it in instances], TARGET.compute_units)
        found = blocks.estimates(product, np.array([[it.split_k for it in instances]], float))
        shared = np.tile(product.inputs, (len(times), 1))
        inputs = np.hstack([found.inputs[:, 0].T, blocks.inputs, shared])
        measured = np.sqrt([times[id] * rested[id] for id in times])
        # What is far from the best needs only to look it.
        weight = np.maximum((measured.min() / measured) ** 6, 0.03)
        rows.append((inputs, np.log(found.microseconds[0]), np.log(measured), weight))
    parts = ([torch.tensor(each).float() for each in part] for part in zip(*rows, strict=True))
    return Timings(*(torch.nn.utils.rnn.pad_sequence(it, batch_first=True) for it in parts))


def predicted(network: Any, timings: Timings) -> Any:
    return timings.estimated + network(timings.inputs)[..., 0].tanh() * sm90_cost.MOST_CORRECTION


def fit(timings: Timings) -> Any:
    """The inputs are standardised while it learns, which then goes into the first layer."""
    present = timings.inputs[timings.weight > 0]
    mean, spread = present.mean(0), present.std(0).clamp(min=0.3)
    timings = timings._replace(inputs=(timings.inputs - mean) / spread)
    linear = [torch.nn.Linear(*each) for each in pairwise((len(mean), *WIDTHS, 1))]
    network = torch.nn.Sequential(*[it for each in linear for it in (each, torch.nn.ReLU())][:-1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.03)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        drawn = torch.randint(len(timings.inputs), (PRODUCTS_PER_STEP,))
        some = Timings(*(each[drawn] for each in timings))
        error, weight = predicted(network, some) - some.measured, some.weight
        weight = weight / weight.sum(1, keepdim=True)
        error = error - SHARED_ERROR_FORGIVEN * (error * weight).sum(1, keepdim=True)
        optimiser.zero_grad()
        ((error.square() + 0.03**2).sqrt() * weight).sum().backward()
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)
    linear[0].weight /= spread
    linear[0].bias -= linear[0].weight @ mean
    return network


def print_regret(name: str, times: Any, timings: Timings) -> None:
    measured = timings.measured.masked_fill(timings.weight == 0, torch.inf)
    chosen = times.masked_fill(timings.weight == 0, torch.inf).argmin(1, keepdim=True)
    lost = measured.gather(1, chosen)[:, 0] - measured.amin(1)
    mean, tenth, worst = (it.expm1() for it in (lost.mean(), lost.quantile(0.9), lost.max()))
    print(
        f"{name}, on {len(lost)} products: the choice takes {mean:.1%} longer than the best, "
        f"over {tenth:.1%} for a tenth, and at worst {worst:.0%}"
    )


def rounded(values: Any) -> Any:
    return values.double().round(decimals=4).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the cost model of Hopper's gemm.")
    parser.add_argument("timings", type=Path, nargs="+")
    parser.add_argument("--write", action="store_true", help="replace ckjit's weights")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    every = read(arguments.timings)
    is_held_out = torch.arange(len(every.inputs)) % HELD_OUT_EVERY == 0
    fitted, held_out = (
        Timings(*(it[mask] for it in every)) for mask in (~is_held_out, is_held_out)
    )
    network = fit(fitted)
    print_regret("the estimate alone", held_out.estimated, held_out)
    print_regret("corrected, fitted", predicted(network, fitted), fitted)
    print_regret("corrected, held out", predicted(network, held_out), held_out)
    if arguments.write:
        layers = [[rounded(each.weight.T), rounded(each.bias)] for each in network[::2]]
        stored = {"highest": rounded(fitted.inputs.amax((0, 1))), "layers": layers}
        path = Path(sm90_cost.__file__).with_name(sm90_cost.WEIGHTS_FILE)
        path.write_text(json.dumps(stored, separators=(",", ":")).replace("],[", "],\n[") + "\n")


if __name__ == "__main__":
    main()
