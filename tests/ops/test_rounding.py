"""N1: narrow results are rounded, and never cut off."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from ckjit.bench.measure import REFERENCES
from ckjit.core.reference import HostCall, reference_of
from tests.conformance.samples import FIRST_SAMPLES, each_of, fetched
from tests.deploy.test_never_miss import Resized

OTHERS = ("reduce", "cross_entropy", "quantize")
WRITE_ELEMENTS = [it for it in FIRST_SAMPLES if "shape" in it.entry and it.op not in OTHERS]


@pytest.mark.cpu_and_one_card
@each_of([replace(each, dtype="bf16") for each in WRITE_ELEMENTS])
def test_n1_the_mean_signed_error_is_near_zero(device, sample):
    _, *rest = sample.entry["shape"]
    rows = (2**16 if device.is_simulated else 2**20) // int(np.prod(rest))
    sample = Resized(sample.op, 0, sample.dtype, {"shape": [rows, *rest]})
    call = HostCall(sample.data(), sample.request.scalars, sample.request.options, REFERENCES[1])
    exact = reference_of(sample.operation).expected(call)[0].exact
    found = fetched(sample.function(**sample.arguments()))[0].astype(np.float64)
    # Cutting off would take about a third of a step from each magnitude.
    bias = np.mean(np.clip(found / np.where(exact == 0, 1, exact), 0.99, 1.01)[exact != 0] - 1)
    assert abs(bias) < ml_dtypes.finfo(ml_dtypes.bfloat16).eps / 50
