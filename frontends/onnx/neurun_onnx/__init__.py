"""The loader of ONNX models. Installing the extra `onnx` lets `neurun.Session` open them."""
