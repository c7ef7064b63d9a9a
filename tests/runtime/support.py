"""Small models, and backends that run the reference's kernels in ways that a test can observe."""

import copy
import subprocess
import sys
import textwrap

import numpy as np

import neurun
from neurun import ops
from neurun.plugin import Backend, Memory, installed
from neurun_cpu import Cpu
from tests.environment import ROOT


def doubler(shape=(2, 3), dtype="float32"):
    x = neurun.placeholder("x", shape, dtype)
    return neurun.Graph([x], {"y": x + x})


def sum_and_difference():
    a, b = neurun.placeholder("a", (3,)), neurun.placeholder("b", (3,))
    return neurun.Graph([a, b], {"sum": a + b, "difference": a - b})


def accumulator(shape=(3,)):
    """Gives the total of all inputs so far."""
    x, total = neurun.placeholder("x", shape), neurun.placeholder("total", shape)
    updated = total + x
    return neurun.Graph([x], {"y": updated}, [neurun.State(total, updated, np.zeros(shape, np.float32))])


def two_branches():
    """|x| + (-x * 3), in nodes named after their place."""
    x = neurun.placeholder("x", (4,))
    stem = ops.Clamp(bounds=(-9, 9))(x, name="stem")
    left = ops.Unary(function="abs")(stem, name="left")
    right = ops.Binary(function="mul")(ops.Unary(function="neg")(stem, name="right"), np.float32(3), name="right")
    return neurun.Graph([x], {"y": ops.Binary(function="add")(left, right, name="join")})


def countdown():
    """A While loop that turns until its input is no longer positive, and counts the turns."""
    n, turns = neurun.placeholder("n", ()), neurun.placeholder("turns", ())
    condition = neurun.Graph([n, turns], ops.Binary(function="greater")(n, np.float32(0)))
    loop = ops.While(condition=condition, body=neurun.Graph([n, turns], [n - 1, turns + 1]))
    start = neurun.placeholder("start", ())
    return neurun.Graph([start], {"turns": loop.apply(start, np.float32(0))[1]})


def floats(*numbers):
    return np.array(numbers, np.float32)


def lists(outputs):
    return {name: array.tolist() for name, array in outputs.items()}


class CountingMemory(Memory):
    """Apart from the host's, and laid out at the plan's offsets."""

    def __init__(self):
        self.uploads = self.downloads = 0

    def allocate(self, type):
        return np.empty(type.shape, type.dtype)

    def allocate_plan(self, plan):
        arena = np.empty(plan.size, np.uint8)
        return {value: np.ndarray(value.shape, value.dtype, arena, at) for value, at in plan.offsets.items()}

    def constant(self, value):
        return value.known()

    def upload(self, array, buffer):
        self.uploads += 1
        buffer[...] = array

    def download(self, buffer, array):
        self.downloads += 1
        array[...] = buffer


def backend(name, *, memory=None, declines=lambda node: None, before=lambda node: None, after=None):
    """`before(node)` and `after(node, outputs)` are called around each step. The class counts its closings."""

    class Toy(Backend):
        closings = 0

        def claim(self, node):
            def stage(buffers):
                compute = Cpu.stages(node, self)(buffers)

                def step():
                    before(node)
                    compute()
                    if after:
                        after(node, [buffers[value] for value in node.outputs])

                return step

            return declines(node) or stage

        def close(self):
            Toy.closings += 1

    Toy.name = name
    if memory:
        Toy.memory = memory
    return Toy


def registry_with(*backends):
    registry = copy.copy(installed())
    registry.backends = registry.backends | {kind.name: kind for kind in backends}
    return registry


def session_on(model, *backends, **arguments):
    """`backends` are names or classes."""
    classes = [kind for kind in backends if not isinstance(kind, str)]
    names = [getattr(kind, "name", kind) for kind in backends]
    return neurun.Session(model, names, registry=registry_with(*classes), **arguments)


def run_python(source, **arguments):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, **arguments)
    assert result.returncode == 0, result.stderr
    return result
