"""ONNX Runtime's own operators. It is their definition, and so the judge."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import neurun
from neurun.errors import Invalid, Unsupported
from tests.onnx.checks import assert_matches, onnx_runtime
from tests.onnx.models import NUMBERS, floats, integers


class Fed:
    """An input of the model. Any other array becomes a constant."""

    def __init__(self, array):
        self.array = np.asarray(array)


def one_node(label, *inputs, outputs="y", opset=14, **attributes):
    """A model and its feed. `outputs` has a letter for each, or a dash for one that is left out."""
    domain, _, op_type = label.rpartition(".")
    names = ["" if given is None else f"in{position}" for position, given in enumerate(inputs)]
    feed = {name: given.array for name, given in zip(names, inputs, strict=True) if isinstance(given, Fed)}
    constants = [
        given if isinstance(given, TensorProto) else numpy_helper.from_array(np.asarray(given))
        for name, given in zip(names, inputs, strict=True)
        if name and name not in feed
    ]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, [name.strip("-") for name in outputs], domain=domain, **attributes)],
        "graph",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs.replace("-", "")],
        constants,
    )
    for tensor, name in zip(graph.initializer, (name for name in names if name and name not in feed), strict=True):
        tensor.name = name
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString(), feed


def ms(op_type, *inputs, **attributes):
    return one_node(f"com.microsoft.{op_type}", *inputs, **attributes)


def x(*shape):
    return Fed(floats(*shape))


def tokens(count, *shape):
    return Fed(NUMBERS.integers(0, count, shape, np.int32))


def weights(dtype, *shape):
    """Of seven bits, which keep ONNX Runtime's sums from saturating."""
    return integers(dtype, *shape) // 2


def scales(*shape):
    return np.asarray(NUMBERS.uniform(0.002, 0.01, shape), np.float32)


def attention(mask=None, past=None, bias=None, width=24, **attributes):
    inputs = x(2, 3, 8), floats(8, width) / 2, floats(width), mask, past, bias
    return ms("Attention", *inputs, num_heads=2, **attributes)


def lstm(directions, per_channel, *middle, **attributes):
    shape = (directions, 16) if per_channel else (directions,)
    quantization = [part for _ in "wr" for part in (scales(*shape), np.zeros(shape, np.int8))]
    matrices = weights(np.int8, directions, 6, 16), weights(np.int8, directions, 4, 16)
    return ms(
        "DynamicQuantizeLSTM", x(5, 2, 6), *matrices, *middle, *quantization, hidden_size=4, outputs="yhc", **attributes
    )


def grouped_attention(length, past, last, *, packed=False, extra=(), **attributes):
    """Four heads of 16 features share two keys."""
    inputs = [x(len(last), length, 128), None, None] if packed else [x(len(last), length, n) for n in (64, 32, 32)]
    caches = [x(len(last), 2, past, 16) for _ in "kv"]
    lengths = Fed(np.int32(last)), Fed(np.int32(max(last) + 1))
    return ms("GroupQueryAttention", *inputs, *caches, *lengths, *extra, num_heads=4, kv_num_heads=2, **attributes)


def n_bits(bits, depth, zeros=None, bias=None):
    blocks = -(-depth // 16)
    inputs = x(2, 3, depth), integers(np.uint8, 5, blocks, 2 * bits), scales(5, blocks), zeros, None, bias
    return ms("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16)


def nibbles(*shape):
    return helper.make_tensor("", TensorProto.INT4, shape, NUMBERS.integers(-8, 8, shape))


MASK = Fed(np.int32([[1, 1, 0], [1, 1, 1]]))
ANGLES = floats(12, 8), floats(12, 8)
CASES = {
    "Gelu": ms("Gelu", x(3, 5)),
    "BiasGelu": ms("BiasGelu", x(3, 5), floats(5)),
    "FastGelu": ms("FastGelu", x(3, 5), floats(5)),
    "QuickGelu": ms("QuickGelu", x(3, 5)),
    "QuickGelu as SiLU": ms("QuickGelu", x(3, 5), alpha=1.0),
    "FusedMatMul": ms("FusedMatMul", x(2, 4, 3), x(5, 4), alpha=0.5, transA=1, transB=1),
    "FusedMatMul by batch": ms("FusedMatMul", x(3, 2, 6, 4), x(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1),
    "FusedMatMul of a vector": ms("FusedMatMul", x(4), x(4, 5), transA=1),
    "FusedConv with a sum": ms(
        "FusedConv", x(1, 2, 5, 5), floats(3, 2, 3, 3), floats(3), x(1, 3, 3, 3), activation="Relu"
    ),
    **{
        f"FusedConv {name}": ms(
            "FusedConv", x(1, 4, 5), floats(4, 2, 3), group=2, pads=[1, 0], activation=name, activation_params=given
        )
        for name, given in {"Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4], "LeakyRelu": [0.2]}.items()
    },
    "FusedGemm": ms(
        "FusedGemm", x(2, 3), floats(4, 3), floats(4), transB=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.3
    ),
    "LayerNormalization": one_node("LayerNormalization", x(2, 3, 8), floats(8), floats(8), epsilon=0.1, opset=11),
    "SimplifiedLayerNormalization": one_node(
        "SimplifiedLayerNormalization", x(2, 3, 8), floats(3, 8), axis=1, epsilon=0.1
    ),
    "SkipLayerNormalization": ms(
        "SkipLayerNormalization", x(2, 3, 8), x(3, 8), floats(8), floats(8), floats(8), epsilon=0.1, outputs="y--s"
    ),
    "SkipSimplifiedLayerNormalization": ms(
        "SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), floats(8), floats(8), epsilon=0.1, outputs="y--s"
    ),
    "EmbedLayerNormalization": ms(
        "EmbedLayerNormalization",
        tokens(9, 2, 3),
        tokens(2, 2, 3),
        floats(9, 8),
        floats(6, 8),
        floats(2, 8),
        floats(8),
        floats(8),
        MASK,
        outputs="yms",
    ),
    "EmbedLayerNormalization at positions": ms(
        "EmbedLayerNormalization",
        tokens(9, 2, 3),
        None,
        floats(9, 8),
        floats(6, 8),
        None,
        floats(8),
        floats(8),
        None,
        tokens(6, 2, 3),
        outputs="ym",
    ),
    "QEmbedLayerNormalization": ms(
        "QEmbedLayerNormalization",
        tokens(9, 2, 3),
        tokens(2, 2, 3),
        *(integers(np.uint8, *shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))),
        MASK,
        *scales(5),
        *integers(np.uint8, 5),
        outputs="ym",
    ),
    "Attention": attention(scale=0.7),
    "Attention to lengths": attention(Fed(np.int32([2, 3]))),
    "Attention to spans": attention(Fed(np.int32([3, 2, 1, 0]))),
    "Attention with a soft mask": attention(MASK, mask_filter_value=-1.0),
    "Attention with a mask for each query": attention(tokens(2, 2, 3, 3), None, x(1, 2, 3, 3), mask_filter_value=-20.0),
    "Attention of unlike sizes": attention(width=20, qkv_hidden_sizes=[4, 4, 12]),
    "Attention to the past": attention(None, x(2, 2, 2, 4, 4), unidirectional=1, outputs="yp"),
    "QAttention": ms(
        "QAttention",
        Fed(integers(np.uint8, 2, 3, 8)),
        weights(np.int8, 8, 24),
        floats(24),
        scales(),
        scales(24),
        MASK,
        Fed(np.uint8(120)),
        np.zeros(24, np.int8),
        num_heads=2,
    ),
    "MultiHeadAttention": ms("MultiHeadAttention", x(2, 5, 8), x(2, 3, 8), x(2, 3, 4), floats(20), MASK, num_heads=2),
    "MultiHeadAttention to a cache": ms(
        "MultiHeadAttention", x(2, 5, 8), x(2, 2, 3, 4), x(2, 2, 3, 4), floats(24), num_heads=2
    ),
    "MultiHeadAttention to the past": ms(
        "MultiHeadAttention",
        x(2, 3, 8),
        x(2, 3, 8),
        x(2, 3, 8),
        None,
        None,
        x(2, 1, 3, 5),
        x(2, 2, 2, 4),
        x(2, 2, 2, 4),
        num_heads=2,
        unidirectional=1,
        outputs="ykv",
    ),
    "RotaryEmbedding": ms("RotaryEmbedding", x(2, 3, 32), Fed(np.int64([4])), *ANGLES),
    "RotaryEmbedding of heads": ms(
        "RotaryEmbedding", x(2, 2, 3, 16), Fed(np.int64([[4, 1, 2], [0, 0, 9]])), *ANGLES, interleaved=1
    ),
    "RotaryEmbedding in part": ms(
        "RotaryEmbedding", x(1, 3, 48), Fed(np.int64([[4, 1, 2]])), *ANGLES, rotary_embedding_dim=16, num_heads=2
    ),
    "GroupQueryAttention of a prompt": grouped_attention(5, 0, [4, 4], outputs="ykv", softcap=2.0, scale=0.4),
    "GroupQueryAttention of a step": grouped_attention(1, 6, [6, 6], outputs="ykv", extra=ANGLES, do_rotary=1),
    "GroupQueryAttention of a chunk": grouped_attention(
        3, 4, [6], outputs="ykv", packed=True, extra=ANGLES, do_rotary=1, rotary_interleaved=1
    ),
    "GroupQueryAttention in a window": grouped_attention(3, 4, [6], outputs="ykv", local_window_size=3),
    "MatMulIntegerToFloat": ms(
        "MatMulIntegerToFloat",
        Fed(integers(np.uint8, 2, 3, 8)),
        weights(np.uint8, 8, 5),
        Fed(scales()),
        scales(5),
        Fed(np.uint8(9)),
        weights(np.uint8, 5),
        floats(5),
    ),
    "DynamicQuantizeMatMul": ms("DynamicQuantizeMatMul", x(2, 3, 8), weights(np.int8, 8, 5), scales(), None, floats(5)),
    "DynamicQuantizeLSTM": lstm(1, False, None, None, None, None, None, direction="reverse"),
    "DynamicQuantizeLSTM both ways": lstm(
        2, True, floats(2, 32), None, x(2, 2, 4), x(2, 2, 4), floats(2, 12), direction="bidirectional"
    ),
    "MatMulNBits": n_bits(4, 40),
    "MatMulNBits with packed zero points": n_bits(4, 48, integers(np.uint8, 5, 2), floats(5)),
    "MatMulNBits with real zero points": n_bits(4, 32, floats(5, 2)),
    "MatMulNBits of 8": n_bits(8, 32, integers(np.uint8, 5, 2)),
    "MatMulNBits of 2": n_bits(2, 32),
    "GatherBlockQuantized": ms(
        "GatherBlockQuantized", integers(np.uint8, 7, 24), Fed([[1, -2, 6]]), scales(7, 3), block_size=16
    ),
    "GatherBlockQuantized with zero points": ms(
        "GatherBlockQuantized",
        integers(np.uint8, 7, 24),
        Fed([0, 7, 3]),
        scales(7, 3),
        integers(np.uint8, 7, 2),
        block_size=16,
    ),
    "GatherBlockQuantized of int4": ms(
        "GatherBlockQuantized",
        nibbles(32, 7),
        Fed([[1, -2, 6]]),
        scales(2, 7),
        nibbles(2, 7),
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
        opset=21,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name):
    data, feed = CASES[name]
    assert_matches(neurun.Session(data), onnx_runtime(data, optimize=False), feed)


def test_a_cache_with_room_to_spare_is_written_at_each_rows_own_place():
    data, feed = grouped_attention(1, 9, [2, 5], outputs="ykv")
    got, keys, _ = neurun.Session(data).run(feed).values()
    wanted, wanted_keys, _ = onnx_runtime(data).run(None, feed)
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    for row, used in enumerate((3, 6)):
        np.testing.assert_array_equal(keys[row, :, :used], wanted_keys[row, :, :used])


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (attention(do_rotary=1), Unsupported, "do_rotary=1"),
        (attention(mystery=1), Unsupported, "attribute mystery"),
        (attention(scale="large"), Invalid, "'scale' is unknown, or has the wrong type"),
        (attention(mask=None, weights=3), Invalid, "'weights' is unknown"),
        (ms("Attention", x(2, 3, 8), floats(8, 24)), Invalid, "'num_heads' is missing"),
        (ms("Attention", x(2, 3, 8), num_heads=2), Invalid, "input 1 is not optional"),
        (grouped_attention(1, 2, [2], extra=[None] * 4 + [floats(4)]), Unsupported, "input number 11"),
    ],
)
def test_what_would_be_ignored_is_refused(case, error, message):
    with pytest.raises(error, match=message):
        neurun.Session(case[0])
