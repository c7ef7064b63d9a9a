"""An ONNX graph that grows a step at a time, and knows each tensor's value in every run that it will be given.

A step is a few nodes. ONNX Runtime evaluates it for each run, and one that fails in any of them is dropped. So the
graph is valid by construction, and a step needs no shape rules of its own.

Two correct runtimes differ in their last bits, which some steps magnify. Each tensor therefore has a twin, computed
with noise of that size, and a step whose twin drifts far from it is dropped as well.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

OPSET = 21
# As shares of a tensor's greatest magnitude.
NOISE, MOST_DRIFT = 1e-6, 1e-4


class Unfit(Exception):
    """A step that does not suit the tensors it drew."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass(eq=False)
class Tensor:
    name: str
    values: list
    twins: list
    step: float = 0
    """If it was quantized, its scale."""
    exact: bool = False
    """Whether every correct runtime gives these very values."""

    @property
    def shape(self):
        """With None for a size that differs between the runs."""
        sizes = zip(*(value.shape for value in self.values), strict=True)
        return tuple(size[0] if len(set(size)) == 1 else None for size in sizes)

    @property
    def rank(self):
        return self.values[0].ndim

    def least(self, axis):
        return min(value.shape[axis] for value in self.values)

    def most(self, axis):
        return max(value.shape[axis] for value in self.values)

    def info(self, shape=None):
        kind = helper.np_dtype_to_tensor_dtype(self.values[0].dtype)
        return helper.make_tensor_value_info(self.name, kind, self.shape if shape is None else shape)


def peak(array):
    return float(np.abs(array).max(initial=0))


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # It would share buffers by inferred shapes, which are not always the real ones.
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def model_of(nodes, inputs, outputs, constants):
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])


class Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.read = [], [], set()
        self.most_elements = 60_000
        self._numbers = itertools.count()
        self.drop_step()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def name(self, prefix="t"):
        return f"{prefix}{next(self._numbers)}"

    def op(self, kind, *inputs, outputs=None, **attributes):
        """Adds a node to the step, and gives its output's name, or a list of `outputs` names.

        An input is a Tensor, a name, None for one left out, or the value of a constant.
        """
        names = [self.name() for _ in range(outputs or 1)]
        self._nodes.append(helper.make_node(kind, list(map(self._input, inputs)), names, **attributes))
        return names if outputs else names[0]

    def _input(self, given):
        if isinstance(given, Tensor):
            self._inputs[given.name] = given
            return given.name
        if given is None or isinstance(given, str):
            return given or ""
        array = np.asarray(given)
        array = array.astype("float32") if array.dtype == "float64" else array
        self._constants.append(numpy_helper.from_array(array, self.name("c")))
        return self._constants[-1].name

    def subgraph(self, body, *kinds, results=(TensorProto.FLOAT,)):
        """A branch or loop body. `body` takes a name for each of `kinds`, and gives one for each of `results`."""
        outer, self._nodes = self._nodes, []
        names = [self.name() for _ in kinds]
        outputs = [self.op("Identity", result) for result in body(*names)]
        nodes, self._nodes = self._nodes, outer
        inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in zip(names, kinds, strict=True)]
        outputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(outputs, results, strict=True)]
        return helper.make_graph(nodes, self.name("body"), inputs, outputs)

    def drop_step(self):
        self._nodes, self._constants, self._inputs = [], [], {}

    def keep_step(self):
        self.nodes += self._nodes
        self.constants += self._constants
        self.read |= set(self._inputs)
        self.drop_step()

    def evaluate(self, name):
        """The float32 tensor `name` of the step so far. Raises Unfit if it cannot be judged in every run."""
        inputs = list(self._inputs.values())
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        model = model_of(self._nodes, [x.info([None] * x.rank) for x in inputs], [output], self._constants)
        session, runs = onnx_runtime(model), range(len(inputs[0].values))
        try:
            values = [session.run(None, {x.name: x.values[run] for x in inputs})[0] for run in runs]
            require(all(value.size <= self.most_elements and value.ndim == values[0].ndim <= 5 for value in values))
            twins = [session.run(None, {x.name: x.twins[run] for x in inputs})[0] for run in runs]
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise Unfit from error
        require(any(value.size for value in values))
        for value, twin in zip(values, twins, strict=True):
            require(value.shape == twin.shape and peak(value) < 1e4 and peak(twin - value) <= MOST_DRIFT * peak(value))
        # Noise has a generator of its own, so that how much is drawn does not change the graph.
        noise = np.random.default_rng(0)
        twins = [np.asarray(t + noise.uniform(-NOISE, NOISE, t.shape) * peak(t), "float32") for t in twins]
        return Tensor(name, values, twins)

    def require_loadable(self, inputs, output):
        """With the whole graph, ONNX Runtime infers shapes, and at times rejects a step that it can run."""
        try:
            onnx_runtime(model_of(self.nodes + self._nodes, inputs, [output.info()], self.constants + self._constants))
        except Exception as error:
            raise Unfit from error

    @property
    def reads_exact_tensors(self):
        return all(x.exact for x in self._inputs.values())
