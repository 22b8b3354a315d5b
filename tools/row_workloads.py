"""The workloads of softmax, the training steps, groupnorm, permutes and rope."""

from typing import Any

from workloads import OnOneShape, Workload

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout


class Softmax(OnOneShape):
    def __str__(self) -> str:
        return self._name(f" axis {self.axes[0]}")

    def layouts(self) -> dict[str, Layout]:
        return {"x": self.data}

    def call(self) -> tuple[str, dict[str, Any]]:
        return "softmax", {"axis": self.axes}


class Training(OnOneShape):
    """It is timed forward and backward through autograd. Its call is the backward one."""

    def __str__(self) -> str:
        return self._name("")

    def layouts(self) -> dict[str, Layout]:
        data, (rows, length) = self.data, self.shape
        if self.op != "cross_entropy":
            return {"dy": data, "x": data, "weight": Layout.row_major([length], data.dtype)}
        target, lse = (Layout.row_major([rows], dtype) for dtype in (DType.int64, FP32))
        dloss = Layout.row_major((), data.dtype)
        return {"dloss": dloss, "logits": data, "target": target, "lse": lse}

    def call(self) -> tuple[str, dict[str, Any]]:
        return f"{self.op}_backward", {}


class Groupnorm(OnOneShape):
    """With 32 groups and SiLU. `axes` holds the channel axis."""

    def __str__(self) -> str:
        return self._name(" NCHW" if self.axes == (1,) else " NHWC")

    def layouts(self) -> dict[str, Layout]:
        channels = Layout.row_major([self.shape[self.axes[0]]], self.data.dtype)
        return {"x": self.data, "weight": channels, "bias": channels}

    def call(self) -> tuple[str, dict[str, Any]]:
        return "groupnorm", {"groups": 32, "channel_axis": self.axes[0], "activation": "silu"}


class Permute(OnOneShape):
    """`axes` is the order that x's axes take."""

    def __str__(self) -> str:
        return self._name(f" to {','.join(map(str, self.axes))}")

    def layouts(self) -> dict[str, Layout]:
        shape, strides = (tuple(each[axis] for axis in self.axes) for each in self.data[:2])
        x = self.data._replace(shape=shape, strides=strides)
        return {"x": x, "out": Layout.row_major(shape, x.dtype)}

    def call(self) -> tuple[str, dict[str, Any]]:
        return "elementwise", {"expression": "x"}

    def arguments(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return super().arguments({"inputs": {"x": arrays["x"]}, "out": arrays["out"]})


class Rope(OnOneShape):
    """`axes` holds the tokens' axis. cos and sin are fp32."""

    def __str__(self) -> str:
        return self._name(f" tokens on {self.axes[0]}")

    def layouts(self) -> dict[str, Layout]:
        tokens, *heads, depth = self.shape[self.axes[0] :]
        angles = Layout.row_major([tokens, *[1] * len(heads), depth // 2], FP32)
        return {"x": self.data, "cos": angles, "sin": angles}

    def call(self) -> tuple[str, dict[str, Any]]:
        return "rope", {"interleaved": self.op == "interleaved rope"}


_SOFTMAX_SHAPES = ((32768, 1024), (8192, 8192), (2048, 32768), (512, 131072), (2048, 50257))
ROWS: list[Workload] = [
    *(Softmax("rows-softmax", "softmax", shape, (1,), "bf16") for shape in _SOFTMAX_SHAPES),
    Softmax("rows-softmax", "softmax", (8, 128256), (1,), "fp32"),
    Softmax("rows-softmax", "softmax", (32749, 1023), (1,), "bf16"),
    Softmax("rows-softmax", "softmax", (64, 512, 1024), (1,), "bf16"),
    Training("rows-training", "cross_entropy", (4096, 128256), (1,), "bf16"),
    Training("rows-training", "cross_entropy", (8192, 50257), (1,), "bf16"),
    Training("rows-training", "rmsnorm", (16384, 4096), (1,), "bf16"),
    Training("rows-training", "rmsnorm", (4096, 16384), (1,), "bf16"),
    Training("rows-training", "layernorm", (32768, 1024), (1,), "bf16"),
    Groupnorm("rows-groupnorm", "groupnorm", (8, 128, 128, 320), (3,), "fp16"),
    Groupnorm("rows-groupnorm", "groupnorm", (1, 512, 512, 128), (3,), "fp16"),
    Permute("rows-moving", "permute", (4096, 8192), (1, 0), "fp16"),
    Permute("rows-moving", "permute", (32, 256, 64, 64), (0, 2, 3, 1), "fp16"),
    Permute("rows-moving", "permute", (4, 2048, 32, 128), (0, 2, 1, 3), "bf16"),
    Rope("rows-moving", "rope", (4, 32, 2048, 128), (2,), "bf16"),
    Rope("rows-moving", "interleaved rope", (4, 2048, 32, 128), (1,), "bf16"),
]
