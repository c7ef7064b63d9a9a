"""Unchanged programs, made to use neurun by one call. Each has its own process, since that call is for good."""

import subprocess
import sys

import onnx
import pytest

import neurun
from neurun import samples
from tests.onnx.models import build

NEGATION = build("(float[2] x) => (float[2] y) { y = Neg (x) }")


def output_of(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else result.stderr


def test_a_program_for_onnx_runtime():
    program = f"""
import neurun_onnx
neurun_onnx.stand_in()
neurun_onnx.stand_in()

import importlib.util, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.quantization")
session = onnxruntime.InferenceSession({NEGATION!r})
try:
    session.run(None, {{"x": [1]}})
except InvalidArgument:
    print(type(session).__module__.split(".")[0], session.run(None, {{"x": [1, 2]}})[0], onnxruntime.__version__[:2])
"""
    assert output_of(program) == "neurun_onnx [-1. -2.] 1."


@pytest.mark.parametrize("package", ["tflite_runtime", "ai_edge_litert"])
def test_a_program_for_litert(package):
    program = f"""
import neurun_tflite
neurun_tflite.stand_in()

import {package}.interpreter as tflite
from {package}.interpreter import Interpreter, load_delegate

interpreter = tflite.Interpreter(model_path={str(samples.MODEL)!r})
print(Interpreter is neurun_tflite.Interpreter, interpreter.get_output_details()[0]["shape"])
"""
    assert output_of(program) == "True [ 1 10]"


def test_a_call_that_comes_too_late_is_an_error():
    program = """
import sys, types, neurun_onnx
sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
neurun_onnx.stand_in()
"""
    assert "onnxruntime has already been imported" in output_of(program)


def test_a_session_takes_a_parsed_model():
    assert neurun.Session(onnx.load_from_string(NEGATION)).run([1, 2])["y"].tolist() == [-1, -2]
