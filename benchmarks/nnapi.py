"""MobileNetV2 built through NNAPI calls, against `Session.run` on the same network.

    python benchmarks/nnapi.py [--seconds 8]

Each NNAPI call makes a new execution, sets its buffers and computes, as Android's clients do. The C contestants
do that in a small C function, on a model that was built through libneuralnetworks.so.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import neurun
import neurun_nnapi as nn
from networks import mobilenet_v2
from neurun import ops
from neurun_nnapi import FuseCode, OperandCode, OperationCode
from neurun_nnapi.library.build import build_library
from timing import machine, markdown_table, milliseconds, race

CLIENT = """
#include "NeuralNetworks.h"

int infer(ANeuralNetworksCompilation *compilation, void *x, size_t x_size, void *y, size_t y_size, int asynchronous) {
    ANeuralNetworksExecution *execution;
    ANeuralNetworksEvent *event;
    int status = ANeuralNetworksExecution_create(compilation, &execution);
    status |= ANeuralNetworksExecution_setInput(execution, 0, NULL, x, x_size);
    status |= ANeuralNetworksExecution_setOutput(execution, 0, NULL, y, y_size);
    if (asynchronous) {
        status |= ANeuralNetworksExecution_startCompute(execution, &event);
        status |= ANeuralNetworksEvent_wait(event);
        ANeuralNetworksEvent_free(event);
    } else {
        status |= ANeuralNetworksExecution_compute(execution);
    }
    ANeuralNetworksExecution_free(execution);
    return status;
}
"""


class COperandType(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_int32),
        ("rank", ctypes.c_uint32),
        ("dimensions", ctypes.POINTER(ctypes.c_uint32)),
        ("scale", ctypes.c_float),
        ("zero_point", ctypes.c_int32),
    )


class CChannels(ctypes.Structure):
    _fields_ = (("axis", ctypes.c_uint32), ("count", ctypes.c_uint32), ("scales", ctypes.POINTER(ctypes.c_float)))


def counted(numbers, ctype=ctypes.c_uint32):
    return len(numbers), (ctype * len(numbers))(*numbers) if numbers else None


class CModel:
    """As much of `nn.Model` as `describe` uses, through the C library."""

    def __init__(self, library):
        self.library, self.handle, self.count = library, ctypes.c_void_p(), 0
        self.call("Model_create", ctypes.byref(self.handle))

    def call(self, name, *arguments):
        if status := getattr(self.library, f"ANeuralNetworks{name}")(*arguments):
            raise RuntimeError(f"{name} returned {status}")

    def add_operand(self, code, dimensions=(), scale=0, zero_point=0):
        self.call(
            "Model_addOperand", self.handle, ctypes.byref(COperandType(code, *counted(dimensions), scale, zero_point))
        )
        self.count += 1
        return self.count - 1

    def set_operand_value(self, index, array):
        self.call("Model_setOperandValue", self.handle, index, array.tobytes(), ctypes.c_size_t(array.nbytes))

    def set_operand_symm_per_channel_quant_params(self, index, axis, scales):
        channels = CChannels(axis, *counted(scales, ctypes.c_float))
        self.call("Model_setOperandSymmPerChannelQuantParams", self.handle, index, ctypes.byref(channels))

    def add_operation(self, code, inputs, outputs):
        self.call("Model_addOperation", self.handle, code, *counted(inputs), *counted(outputs))

    def identify_inputs_and_outputs(self, inputs, outputs):
        self.call("Model_identifyInputsAndOutputs", self.handle, *counted(inputs), *counted(outputs))

    def finish(self):
        self.call("Model_finish", self.handle)

    def compiled(self):
        compilation = ctypes.c_void_p()
        self.call("Compilation_create", self.handle, ctypes.byref(compilation))
        self.call("Compilation_finish", compilation)
        return compilation


def operation_of(op):
    """The operation's code, and the numbers that follow its tensors."""
    if isinstance(op, ops.Reduce):
        return OperationCode.MEAN, [op.axes, 0]
    activation = FuseCode.FUSED_RELU6 if op.clamp else FuseCode.FUSED_NONE
    if isinstance(op, ops.Conv2D):
        return OperationCode.CONV_2D, [*op.padding.value, *op.stride, activation]
    if isinstance(op, ops.DepthwiseConv2D):
        return OperationCode.DEPTHWISE_CONV_2D, [*op.padding.value, *op.stride, 1, activation]
    return OperationCode.ADD if isinstance(op, ops.Binary) else OperationCode.FULLY_CONNECTED, [activation]


def describe(graph, model):
    """Makes the NNAPI calls that build `graph`."""
    indices = {}

    def tensor(value, bias_scale=0):
        if value in indices:
            return indices[value]
        quantization = value.quantization
        if not quantization:
            code = OperandCode.TENSOR_INT32 if value.dtype == "int32" else OperandCode.TENSOR_FLOAT32
            index = model.add_operand(code, value.shape, bias_scale)
        elif quantization.axis is not None and value.rank == 4:
            index = model.add_operand(OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL, value.shape)
            model.set_operand_symm_per_channel_quant_params(index, quantization.axis, quantization.scales)
        else:
            scale, zero_point = quantization.scales[0], quantization.zero_points[0]
            index = model.add_operand(OperandCode.TENSOR_QUANT8_ASYMM_SIGNED, value.shape, scale, zero_point)
        if value.data is not None:
            model.set_operand_value(index, value.data)
        return indices.setdefault(value, index)

    def parameter(numbers):
        array = np.array(numbers, np.int32)
        index = model.add_operand(OperandCode.TENSOR_INT32 if array.ndim else OperandCode.INT32, array.shape)
        model.set_operand_value(index, array)
        return index

    for node in graph.nodes:
        code, numbers = operation_of(node.op)
        if code is OperationCode.FULLY_CONNECTED and node.inputs[0].quantization:
            x, weights, bias = node.inputs
            tensor(bias, x.element.scale * weights.quantization.scales[0])
        model.add_operation(code, [*map(tensor, node.inputs), *map(parameter, numbers)], [tensor(node.outputs[0])])
    model.identify_inputs_and_outputs([*map(tensor, graph.inputs)], [*map(tensor, graph.outputs)])
    model.finish()
    return model


def load_client(folder):
    build_library(folder)
    (folder / "client.c").write_text(CLIENT)
    link = ["-L.", "-lneuralnetworks", f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "client.c", "-o", "client.so", *link], cwd=folder, check=True)
    client = ctypes.CDLL(str(folder / "client.so"))
    client.infer.argtypes = [ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_size_t] * 2, ctypes.c_int]
    return client


def contestants(graph, client):
    (image,), session = graph.inputs, neurun.Session(graph)
    x = (np.random.default_rng(0).standard_normal(image.shape) / image.element.scale).astype(image.dtype)
    wanted = session.run(x)["logits"]
    y = np.empty_like(wanted)
    compilation = nn.Compilation(describe(graph, nn.Model()))
    compilation.finish()
    arguments = describe(graph, CModel(client)).compiled(), x.ctypes.data, x.nbytes, y.ctypes.data, y.nbytes

    def from_python():
        execution = nn.Execution(compilation)
        execution.set_input(0, x)
        execution.set_output(0, y)
        execution.compute()

    calls = {
        "Python": from_python,
        "C, compute": lambda: client.infer(*arguments, 0),
        "C, startCompute": lambda: client.infer(*arguments, 1),
    }
    for name, call in calls.items():
        y[...] = 0
        call()
        np.testing.assert_array_equal(y, wanted, name)
    return {"Session.run": lambda: session.run(x), **calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=8, help="for each row")
    seconds, rows = parser.parse_args().seconds, []
    with tempfile.TemporaryDirectory() as folder:
        client = load_client(Path(folder))
    for dtype in ("float32", "int8"):
        graph = mobilenet_v2(1, int8=dtype == "int8")
        for threads in (1, 2):
            os.environ["NEURUN_THREADS"] = str(threads)
            medians = race(contestants(graph, client), seconds)
            base = medians.pop("Session.run")
            rows.append([dtype, threads, milliseconds(base), *(f"{time / base:.3f}" for time in medians.values())])
    print(f"{machine()}. NNAPI's time as a multiple of Session.run's:\n")
    print(markdown_table(["type", "threads", "Session.run, ms", *medians], rows))


if __name__ == "__main__":
    main()
