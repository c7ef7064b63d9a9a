import numpy as np

from neurun import ops
from neurun.formulas.evaluate import evaluate
from neurun.plugin import Array, Node
from neurun_cpu.staging import kernel


@kernel
def resize(op: ops.Resize, node: Node, x: Array) -> Array:
    rows, columns = (op.samples(node.inputs[0].type, axis) for axis in (0, 1))
    if op.mode == "nearest":
        return x[:, rows.first][:, :, columns.first]
    enter, blend, finish = op.interpolation(node.inputs[0].type)
    x = evaluate(enter, x)
    x = evaluate(blend, x[:, rows.first], x[:, rows.second], rows.weight[:, None, None])
    x = evaluate(blend, x[:, :, columns.first], x[:, :, columns.second], columns.weight[:, None])
    return evaluate(finish, x)


@kernel
def real_fft(op: ops.RealFFT, node: Node, x: Array) -> Array:
    spectrum = np.fft.rfft(x.astype(np.float64))
    return np.stack([spectrum.real, spectrum.imag], axis=-1)
