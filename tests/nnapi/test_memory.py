"""Shared memory, and memory made from a descriptor."""

import mmap
import os

import numpy as np
import pytest

import neurun_nnapi as nn
from tests.nnapi.building import F32, I32, Op, Tensor, Type, build, compiled, fails, relu

NUMBERS = np.float32([-1, 2, 3, -4])
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(bytes(8) + NUMBERS.tobytes() + bytes(16))
    return path


def mapped(path, size, protect, offset=0, mode="r+b"):
    with path.open(mode) as opened:
        return nn.Memory.from_fd(size, protect, opened.fileno(), offset)


def test_a_file_holds_a_constant_an_input_and_an_output(file):
    memory, model = mapped(file, 32, READ_WRITE, offset=8), nn.Model()
    x, factor, y = (model.add_operand(F32, shape) for shape in [(4,), (1,), (4,)])
    model.set_operand_value_from_memory(factor, memory, 4)
    model.add_operation(Op.MUL, [x, factor, model.add_constant(Type.INT32, 0)], [y])
    model.identify_inputs_and_outputs([x], [y])
    model.finish()
    execution = nn.Execution(compiled(model))
    execution.set_input_from_memory(0, memory, 0, 16)
    execution.set_output_from_memory(0, memory, 16)
    execution.compute()
    assert np.fromfile(file, np.float32, offset=24).tolist() == [-2, 4, 6, -8]


def test_what_cannot_be_mapped_or_used(file):
    for arguments in [(0, READ_WRITE), (8, 0)]:
        with fails("BAD_DATA"):
            mapped(file, *arguments)
    for arguments in [(4096, READ_WRITE), (8, READ_WRITE, 0, "rb")]:
        with fails("UNMAPPABLE"):
            mapped(file, *arguments)
    read_only, execution = mapped(file, 40, mmap.PROT_READ, mode="rb"), nn.Execution(compiled(relu()))
    for call in (
        lambda: execution.set_output_from_memory(0, read_only, 0, 16),
        lambda: execution.set_input_from_memory(0, read_only, 32, 16),
        lambda: execution.set_input_from_memory(0, read_only, 0, 0),
        lambda: read_only.copy_from(nn.Memory(bytes(40))),
        lambda: nn.Memory(bytearray(4)).copy_from(read_only),
    ):
        with fails("BAD_DATA"):
            call()


def test_an_anonymous_file():
    fd = os.memfd_create("tensor")
    os.write(fd, NUMBERS.tobytes())
    memory, copy = nn.Memory.from_fd(16, mmap.PROT_READ, fd), np.zeros(4, np.float32)
    os.close(fd)
    nn.Memory(copy).copy_from(memory)
    assert np.array_equal(copy, NUMBERS)


def device_memory(*roles, dimensions=()):
    desc = nn.MemoryDesc()
    desc.set_dimensions(dimensions)
    for kind, compilation in roles:
        getattr(desc, f"add_{kind}_role")(compilation, 0)
    desc.finish()
    return nn.Memory.from_desc(desc)


def test_device_memory_carries_a_tensor_of_unknown_shape_between_compilations():
    first, second = compiled(relu((0,))), compiled(build(Op.NEG, [Tensor(NUMBERS)], [(F32, (4,))])[0])
    source, middle = (
        device_memory(("input", first), dimensions=(4,)),
        device_memory(("output", first), ("input", second)),
    )
    result, copy = np.zeros(4, np.float32), np.zeros(4, np.float32)
    source.copy_from(nn.Memory(NUMBERS))
    producer, consumer = nn.Execution(first), nn.Execution(second)
    producer.set_input_from_memory(0, source)
    producer.set_output_from_memory(0, middle)
    consumer.set_input_from_memory(0, middle)
    consumer.set_output(0, result)
    consumer.set_reusable()
    with fails("BAD_DATA", "not initialized"):
        consumer.compute()
    producer.compute()
    consumer.compute()
    nn.Memory(copy).copy_from(middle)
    assert (copy.tolist(), result.tolist()) == ([0, 2, 3, 0], [0, -2, -3, 0])


def test_the_rules_of_a_descriptor():
    compilation, other = compiled(relu()), compiled(relu((3,)))
    integers = compiled(build(Op.NEG, [Tensor([[1, 2], [3, 4]], I32)], [(I32,)])[0])
    desc, memory = nn.MemoryDesc(), device_memory(("input", compilation))
    with fails("BAD_DATA", "no role"):
        desc.finish()
    desc.add_input_role(compilation, 0)
    model = nn.Model()
    for call in (
        lambda: desc.add_input_role(compilation, 0),
        lambda: desc.add_output_role(compilation, 1),
        lambda: desc.add_output_role(compilation, 0, frequency=0),
        lambda: desc.add_input_role(other, 0),
        lambda: desc.add_input_role(integers, 0),
        lambda: desc.set_dimensions([2, 3]),
        lambda: nn.Execution(compilation).set_output_from_memory(0, memory),
        lambda: nn.Execution(compilation).set_input_from_memory(0, memory, 0, 16),
        lambda: model.set_operand_value_from_memory(model.add_operand(F32, (2, 2)), memory),
        lambda: memory.copy_from(nn.Memory(bytes(12))),
        lambda: nn.Memory(bytearray(16)).copy_from(memory),
    ):
        with fails("BAD_DATA"):
            call()
    with fails("BAD_STATE"):
        nn.Memory.from_desc(desc)
    desc.finish()
    for call in (desc.finish, lambda: desc.set_dimensions([2, 2]), lambda: desc.add_output_role(compilation, 0)):
        with fails("BAD_STATE"):
            call()
