"""Short ways to build and run small models."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pytest

import neurun_nnapi as nn
from neurun_nnapi import OperandCode as Type
from neurun_nnapi import OperationCode as Op
from neurun_nnapi.operands import DTYPES

F32, F16, I32, BOOL8 = Type.TENSOR_FLOAT32, Type.TENSOR_FLOAT16, Type.TENSOR_INT32, Type.TENSOR_BOOL8
U8, S8 = Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED


@dataclass
class Tensor:
    """A model input; `fixed` makes it a constant."""

    values: object
    code: Type = F32
    scale: float = 0
    zero_point: int = 0
    channels: tuple = ()
    constant: bool = False

    @property
    def array(self):
        return np.array(self.values, DTYPES[self.code])


@dataclass
class Omitted:
    code: Type = F32


def fixed(*arguments, **keywords):
    return replace(Tensor(*arguments, **keywords), constant=True)


def build(code, operands, outputs=((F32,),)):
    """One operation, and the arrays for its inputs. Python numbers are scalars, and lists int32 constants.

    Each output is (code, dimensions, scale, zero point), as far as given.
    """
    model, indices, inputs = nn.Model(), [], {}
    for operand in operands:
        if isinstance(operand, list):
            operand = fixed(operand, I32)
        if isinstance(operand, Omitted):
            index = model.add_operand(operand.code)
            model.set_operand_value(index, None)
        elif isinstance(operand, nn.Model):
            index = model.add_operand(Type.MODEL)
            model.set_operand_value_from_model(index, operand)
        elif isinstance(operand, Tensor):
            index = model.add_operand(operand.code, operand.array.shape, operand.scale, operand.zero_point)
            if operand.channels:
                model.set_operand_symm_per_channel_quant_params(index, *operand.channels)
            if operand.constant:
                model.set_operand_value(index, operand.array)
            else:
                inputs[index] = operand.array
        else:
            index = model.add_constant({bool: Type.BOOL, int: Type.INT32, float: Type.FLOAT32}[type(operand)], operand)
        indices.append(index)
    results = [model.add_operand(*output) for output in outputs]
    model.add_operation(code, indices, results)
    model.identify_inputs_and_outputs(list(inputs), results)
    model.finish()
    return model, list(inputs.values())


def compiled(model, devices=None):
    compilation = nn.Compilation(model, devices)
    compilation.finish()
    return compilation


def execution_of(compilation, inputs, outputs):
    execution = nn.Execution(compilation)
    for index, array in enumerate(inputs):
        execution.set_input(index, array)
    for index, array in enumerate(outputs):
        execution.set_output(index, array)
    return execution


def run_model(model, inputs, devices=None):
    buffers = [
        np.zeros(type.dimensions if type.is_specified else 4096, type.dtype).ravel()
        for _, type, _ in model.network.outputs
    ]
    execution = execution_of(compiled(model, devices), inputs, buffers)
    execution.compute()
    shapes = [execution.output_shape(index) for index in range(len(buffers))]
    return [buffer[: np.prod(shape, dtype=int)].reshape(shape) for buffer, shape in zip(buffers, shapes, strict=True)]


def run(code, operands, outputs=((F32,),), devices=None):
    return run_model(*build(code, operands, outputs), devices)


def relu(dimensions=(2, 2), finish=True):
    model = nn.Model()
    x, y = model.add_operand(F32, dimensions), model.add_operand(F32, dimensions)
    model.add_operation(Op.RELU, [x], [y])
    model.identify_inputs_and_outputs([x], [y])
    if finish:
        model.finish()
    return model


@contextmanager
def fails(code, text=None):
    with pytest.raises(nn.NnapiError, match=text) as caught:
        yield
    assert caught.value.code is nn.ResultCode[code]
