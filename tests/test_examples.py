import re
import runpy

import pytest

from tests.support import ROOT, python_command

TOO_LARGE_TO_SIMULATE = ("add_layernorm", "batchnorm_nhwc")
USER_PAGES = [
    ROOT / "docs" / f"{name}.md"
    for name in ("gemm", "reduce", "norms", "instances", "tuning", "tensors", "own-kernels")
]


@pytest.mark.two_cards
@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_example(device, example, capsys, monkeypatch):
    if device.is_simulated and example.stem in TOO_LARGE_TO_SIMULATE:
        pytest.skip("too large for the simulator")
    monkeypatch.setenv("PYTHONPATH", python_command()["env"]["PYTHONPATH"])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.startswith("PASS")


@pytest.mark.parametrize("page", [ROOT / "README.md", *USER_PAGES], ids=lambda path: path.stem)
def test_the_code_in_the_docs_runs(page, torch, own_tuning):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
