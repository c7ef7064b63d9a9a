"""Networks drawn at random from the layers that the backend under test accepts, so that it gets long partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, SAME, binary, conv, dense, depthwise, unary
from neurun.conformance.data import Draw, kind_of
from neurun.conformance.excerpts import Excerpt
from neurun.conformance.results import Wrong
from neurun.conformance.subject import Subject
from neurun.ir.graph import Graph, Node
from neurun.ir.value import Value

Layer = Callable[[Draw, Value, Sequence[Value]], Value]
"""From the latest value, and all before it, to the next."""

# With this, a layer's results are about as large as its inputs, and an early fault still shows at the end.
_GAIN = 1.6
_CHANNELS = (8, 16, 19, 24, 40)
# A value this often is also an output, so that no fault is far from one.
_OUTPUT_INTERVAL = 7
_MOST_MISSES = 200


def _activation(draw: Draw) -> tuple[float, float] | None:
    return draw.choice((None, ops.RELU, ops.RELU6))


def _pointwise(draw: Draw, x: Value, earlier: Sequence[Value]) -> Value:
    return conv(draw, x, draw.choice(_CHANNELS), gain=_GAIN, clamp=_activation(draw))


def _three_by_three(draw: Draw, x: Value, earlier: Sequence[Value]) -> Value:
    stride = draw.choice((1, 1, 2)) if min(x.shape[1:3]) > 8 else 1
    return conv(draw, x, draw.choice(_CHANNELS), (3, 3), stride=(stride, stride), gain=_GAIN, clamp=_activation(draw))


def _skip(draw: Draw, x: Value, earlier: Sequence[Value]) -> Value:
    """From as far back as there is a value of the same shape, which must outlive all between."""
    alike = [value for value in earlier if value.shape == x.shape and value is not x]
    return binary(draw, "add", x, alike[0] if alike else draw.input(x.shape, x.element))


def _branches(draw: Draw, x: Value, earlier: Sequence[Value]) -> Value:
    return ops.Concat()(x, conv(draw, x, 8, gain=_GAIN, output=x.element))


_LAYERS: tuple[Layer, ...] = (
    _pointwise,
    _three_by_three,
    _skip,
    _skip,
    _branches,
    lambda draw, x, _: depthwise(draw, x, gain=_GAIN, clamp=_activation(draw)),
    lambda draw, x, _: dense(draw, x, draw.choice(_CHANNELS), gain=_GAIN),
    lambda draw, x, _: binary(draw, "mul", x, draw.constant(x.shape[3:], draw.element(kind_of(x.element), 1.5))),
    lambda draw, x, _: ops.Clamp(bounds=draw.choice((ops.RELU, ops.RELU1, (-2.0, 0.5))))(x),
    lambda draw, x, _: unary(draw, draw.choice(("hard_swish", "tanh", "neg")), x),
    lambda draw, x, _: ops.MaxPool2D(kernel=(2, 2), padding=SAME)(x),
    lambda draw, x, _: ops.AvgPool2D(kernel=(1, 3), padding=SAME)(x),
    lambda draw, x, _: ops.Reshape(shape=(x.shape[0], x.shape[2], x.shape[1], x.shape[3]))(x),
    lambda draw, x, _: ops.Transpose(permutation=(0, 2, 1, 3))(x),
    lambda draw, x, _: ops.Pad(amounts=((0, 0), (0, 1), (1, 0), (0, 0)))(x),
)


def _nodes_after(x: Value, y: Value) -> list[Node]:
    """Those of the layer that leads from `x` to `y`."""
    call = y.producer
    assert call
    inner = [value for value in call.inputs if value.producer and x in value.producer.inputs]
    sources = [value for value in dict.fromkeys([x, *call.inputs]) if value.data is None and value not in inner]
    return list(Graph(sources, y).nodes)


def _network(seed: str, kind: str, length: int, accepts: Callable[[Node], bool]) -> list[Value]:
    """The outputs of at least `length` nodes, or none if the backend accepts too little."""
    draw = Draw(f"{seed} {kind}")
    values, count, misses = [draw.input((1, 14, 11, 16), kind)], 0, 0
    while count < length:
        y = draw.choice(_LAYERS)(draw, values[-1], values)
        nodes = _nodes_after(values[-1], y)
        if all(map(accepts, nodes)):
            values.append(y)
            count, misses = count + len(nodes), 0
        elif (misses := misses + 1) > _MOST_MISSES:
            return []
    return values[:0:-_OUTPUT_INTERVAL]


class DrawnCase(Excerpt):
    """`graph` is what a backend gets that accepts everything."""

    def __init__(self, label: str, kind: str, length: int) -> None:
        self._recipe = label, kind, length
        super().__init__(label, _network(*self._recipe, lambda node: True), slow=length > 10)

    def __repr__(self) -> str:
        return f"{self._recipe[2]} nodes, drawn from the operations that the backend accepts"

    def _run(self, subject: Subject) -> bool | None:
        with subject.asking() as accepts:
            outputs = _network(*self._recipe, accepts)
        if not outputs:
            return super()._run(subject)
        case = Excerpt(self.label, outputs)
        try:
            return case.run(subject)
        except Wrong as error:
            raise type(error)(f"{error}\n{case!r}") from None


@family
def drawn(draw: Draw) -> Iterator[Case]:
    for kind, length in product(COMMON, (2, 3, 4, 5, 7, 10, 16, 24, 40, 70)):
        yield DrawnCase(f"{length}_nodes", kind, length)
