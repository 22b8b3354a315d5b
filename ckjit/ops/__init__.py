"""The operations, each in a folder of its own."""

OPERATIONS = {
    "gemm": "gemm",
    "grouped_gemm": "grouped_gemm",
    "moe": "moe",
    "quantize": "quantize dequantize",
    "attention": "attention attention_backward",
    "reduce": "reduce",
    "layernorm": "layernorm rmsnorm layernorm_backward rmsnorm_backward",
    "batchnorm": "batchnorm batchnorm_backward",
    "groupnorm": "groupnorm groupnorm_backward",
    "softmax": "softmax softmax_backward",
    "cross_entropy": "cross_entropy cross_entropy_backward",
    "elementwise": "elementwise",
    "rope": "rope",
}
"""By folder. This is the one list of them."""
FOLDERS = {name: folder for folder, names in OPERATIONS.items() for name in names.split()}
RECORDED = FOLDERS | {"repack": "quantize"}
"""With those that only ckjit calls, which are recorded and warmed like the others."""
