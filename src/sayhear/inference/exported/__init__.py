"""Models that were exported to ONNX, run by onnxruntime behind the classes that run the others."""
