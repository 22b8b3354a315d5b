"""The operations, each in a folder of its own."""

OPERATIONS = {
    "gemm": "gemm",
    "reduce": "reduce",
    "layernorm": "layernorm rmsnorm",
    "batchnorm": "batchnorm batchnorm_backward",
    "softmax": "softmax",
}
"""By folder. This is the one list of them."""
FOLDERS = {name: folder for folder, names in OPERATIONS.items() for name in names.split()}
