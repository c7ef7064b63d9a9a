"""Loops and branches that the data decides, beside ONNX Runtime and LiteRT: python benchmarks/control_flow.py"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import peers
from timing import machine, markdown_table, milliseconds, race

sys.path.append(str(Path(__file__).parents[1]))
from tests.tflite import programs

RANDOM = np.random.default_rng(0)


def onnx_model(text: str, **weights: object) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model.SerializeToString()


LOOP = """(float[256] x, int64 n) => (float[t,256] y) { last, y = Loop<body = body (int64 i, bool go, float[256] s) =>
    (bool again, float[256] next, float[256] kept)
    { again = Identity(go) next = Tanh(s) kept = Identity(next) }>(n, always, x) }"""
LSTM = "(float[t,1,64] x) => (float[t,1,1,64] y) { y = LSTM<hidden_size=64>(x, w, w) }"
STFT = "(float[1,t,1] x) => (float[1,n,1025,2] y) { y = STFT(x, step, window) }"


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def cases():
    yield "Loop, 10,000 turns", onnx_model(LOOP, always=True), [noise(256), np.array(10_000)], peers.onnx_runtime
    yield "LSTM, 2,000 steps", onnx_model(LSTM, w=noise(1, 256, 64) / 8), [noise(2000, 1, 64)], peers.onnx_runtime
    transform = onnx_model(STFT, step=512, window=np.hanning(2048).astype(np.float32))
    yield "STFT, 2,000,000 samples", transform, [noise(1, 2_000_000, 1)], peers.onnx_runtime
    for name, program in (
        ("IF, 3 numbers", programs.branches),
        ("WHILE, 5 turns", programs.loop_whose_length_is_an_input),
    ):
        data, runs = program()
        yield name, data, runs[0], peers.litert


def main() -> None:
    rows = []
    for name, data, inputs, peer in cases():
        start = time.perf_counter()
        ours = peers.neurun(data, inputs, 1)
        ours()
        first = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model")).write_bytes(data)
            own, other = race({"neurun": ours, "peer": peer(path, inputs, 1)}).values()
        rows.append([name, *map(milliseconds, (first, own, other)), f"{other / own:.2f}x"])
    print(f"{machine()}\n")
    print(markdown_table(["ms", "open and first run", "a later run", "peer", "speed-up"], rows))


if __name__ == "__main__":
    main()
