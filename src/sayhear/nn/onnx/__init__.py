"""Writing networks as ONNX graphs.

A graph is spelt out from a model's config and tensors, which are its stored format, and is not traced. The training
kernels are thus free to change, a graph has no operator that it does not need, and recurrences become loops. Every
export is compared with the model itself.
"""
