"""The cost model's network means the same to the tool that fits it and to the planner."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from workloads import Gemm

from ckjit.ops.gemm import sm90_cost
from ckjit.ops.gemm.sm90_tilings import hopper_instances

torch = pytest.importorskip("torch")
fit_hopper = pytest.importorskip("fit_hopper")


@pytest.mark.parametrize("gated", [False, True])
def test_the_planner_predicts_what_the_fit_would(tmp_path, gated):
    product = Gemm("", 700, 6144, 4096, "bf16", gated=gated)
    problem = fit_hopper.spec_of(product).problem
    listed = [*hopper_instances(problem, fit_hopper.TARGET)]
    path = tmp_path / "timings.jsonl"
    times = {f"{each.id}_split1": 1 for each in listed}
    path.write_text(json.dumps([asdict(product), times, times]))

    def network(values):
        for number, (weights, bias) in enumerate(sm90_cost._network().layers):
            values = (values.relu() if number else values.double()) @ torch.tensor(weights)
            values += torch.tensor(bias)
        return values

    fitted = fit_hopper.predicted(network, fit_hopper.read([path])).exp()[0]
    blocks = sm90_cost.Blocks([each.block_for(problem) for each in listed], 132)
    _, microseconds = blocks.corrected(sm90_cost.Product.of(problem))
    np.testing.assert_allclose(microseconds[0], fitted, rtol=1e-3)
