import re
import runpy
import sys

import pytest

from tests.availability import unavailable
from tests.support import ROOT, python_command

TOO_LARGE_TO_SIMULATE = ("add_layernorm", "batchnorm_nhwc")
EVERYWHERE = ("own_kernel", *TOO_LARGE_TO_SIMULATE)
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.every_card] * (path.stem in EVERYWHERE))
    for path in sorted((ROOT / "examples").glob("*.py"))
    if path.stem not in ("gpt2", "chat", "deploy_model")
]
GPT2 = [ROOT / "examples/gpt2.py", *sorted(ROOT.glob("tests/released/*/examples/gpt2.py"))]
USER_PAGES = [
    ROOT / "docs" / f"{name}.md"
    for name in (
        "gemm",
        "quantized",
        "grouped",
        "attention",
        "reduce",
        "norms",
        "elementwise",
        "instances",
        "tuning",
        "tensors",
        "interop",
        "models",
        "own-kernels",
        "from-ck",
    )
]


@pytest.mark.two_cards
@pytest.mark.parametrize("example", EXAMPLES)
def test_example(device, example, capsys, monkeypatch):
    if device.is_simulated and example.stem in TOO_LARGE_TO_SIMULATE:
        pytest.skip("too large for the simulator")
    monkeypatch.setenv("PYTHONPATH", python_command()["env"]["PYTHONPATH"])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.startswith("PASS")


@pytest.mark.hardware
@pytest.mark.parametrize("path", GPT2, ids=lambda path: str(path.relative_to(ROOT)))
def test_gpt2(path, device, torch, tmp_path, capsys, monkeypatch):
    """A small one, from a folder, so that nothing is downloaded."""
    try:
        import transformers
    except ImportError:
        unavailable("transformers is not installed")
    if (device.name != "cpu") != torch.cuda.is_available():
        pytest.skip("the example runs on PyTorch's GPU if there is one")
    config = transformers.GPT2Config(
        vocab_size=101, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    for parameter in model.parameters():  # Its biases start as 0, which would hide a missing one.
        parameter.data += torch.randn_like(parameter) / 8
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["", f"--model={tmp_path}", "--tokens=9", "--batch=2", "--time"]
    )
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.startswith("PASS")


@pytest.mark.parametrize("page", [ROOT / "README.md", *USER_PAGES], ids=lambda path: path.stem)
def test_the_code_in_the_docs_runs(page, torch, own_tuning):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
