"""Records the chat's model at a tiny size, warms it for gfx942, and runs it there, frozen.

    pip install torch transformers
    python examples/deploy_model.py

No AMD card is needed: it runs on the simulated one, whose needs are in docs/simulator.md.
"""

import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import ckjit

TOOLS = Path(__file__).resolve().parent.parent / "tools"


class OnTheCard(TorchDispatchMode):  # type: ignore[misc]
    """PyTorch cannot see a simulated card, so each op's tensors go there and back through NumPy."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace != "ckjit":
            return op(*args, **kwargs or {})
        function = getattr(ckjit, op.overloadpacket.__name__)
        given = {
            parameter.name: value.detach().numpy() if torch.is_tensor(value) else value
            for parameter, value in zip(op._schema.arguments, args, strict=False)
            if value is not None and parameter.name in inspect.signature(function).parameters
        }
        result = torch.from_numpy(function(**given))
        return result if str(op._schema.returns[0].type) == "Tensor" else [result]


def tiny_model() -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 96}
    config = transformers.LlamaConfig(num_attention_heads=2, num_key_value_heads=1, **sizes)
    return transformers.LlamaForCausalLM(config).half().eval()


def logits_of(model: Any) -> Any:
    """For a prompt, and then for one more token."""
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(torch.tensor([[5, 9, 7, 30]]), **options).logits)


def serve() -> None:
    expected = logits_of(model := tiny_model())
    ckjit.torch.accelerate(model)
    with OnTheCard():
        torch.testing.assert_close(logits_of(model), expected, atol=3e-3, rtol=0)
    print(f"PASS: the model ran frozen on {ckjit.tensor([0.0]).device}", flush=True)


def deploy(folder: Path) -> None:
    ckjit.torch.accelerate(model := tiny_model())
    with ckjit.record(folder / "calls.jsonl"):
        logits_of(model)
    ckjit.warm(folder / "calls.jsonl", "gfx942", general=False)

    path = os.pathsep.join(filter(None, [str(TOOLS), os.environ.get("PYTHONPATH")]))
    variables = {"CKJIT_FROZEN": "strict", "CKJIT_DEVICE": "hip:0", "PYTHONPATH": path}
    simulator = [sys.executable, "-m", "amdsim", "--card", "gfx942", "--"]
    command = [*simulator, sys.executable, __file__, "serve"]
    sys.exit(subprocess.run(command, env=os.environ | variables, check=False).returncode)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            deploy(Path(scratch))
