"""What the specification says and the vectors at hand do not test. Expected values are worked by hand or by NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurun
import neurun_nnapi as nn
from neurun_nnapi import OperationCodeEx as Ex
from tests.nnapi.building import (
    BOOL8,
    F16,
    F32,
    I32,
    S8,
    U8,
    Omitted,
    Op,
    Tensor,
    Type,
    build,
    fails,
    fixed,
    run,
    run_model,
)

ROW = np.arange(1, 5).reshape(1, 1, 4, 1)
GRID = np.arange(1, 10).reshape(1, 3, 3, 1)
NCHW = fixed(list(b"NCHW"), U8, 1)
PER_CHANNEL = Type.TENSOR_QUANT8_SYMM_PER_CHANNEL

CASES = {
    "explicit_bottom_padding_is_not_the_activation": (
        Op.CONV_2D, [Tensor(ROW), fixed([[[[-1]]]]), fixed([0]), 0, 0, 0, 1, 1, 1, 0], (F32,),
        [[[[-1], [-2], [-3], [-4]], [[0], [0], [0], [0]]]],
    ),
    "dilation_width_comes_first": (
        Op.CONV_2D, [Tensor(GRID), fixed(np.ones((1, 2, 2, 1))), fixed([0]), 2, 1, 1, 0, False, 2, 1], (F32,),
        [[[[14]], [[26]]]],
    ),
    "pool_left_padding_and_window_width": (
        Op.AVERAGE_POOL_2D, [Tensor(ROW), 1, 0, 0, 0, 2, 1, 2, 1, 0], (F32,), [[[[1], [2.5]]]]
    ),
    "stride_given_at_run_time": (
        Op.MAX_POOL_2D, [Tensor(ROW), 2, Tensor(2, Type.INT32), 1, 1, 1, 0], (F32,), [[[[1], [3]]]]
    ),
    "transposed_valid": (
        Op.TRANSPOSE_CONV_2D,
        [Tensor([[[[1], [2]]]]), fixed([[[[1], [10], [100]]]]), fixed([0]), [1, 1, 5, 1], 2, 2, 1, 0, False],
        (F32,), [[[[1], [10], [102], [20], [200]]]],
    ),
    "int32_division_floors": (Op.DIV, [Tensor([5, -5, 5], I32), Tensor([2, 2, -2], I32), 0], (I32,), [2, -3, -3]),
    "int32_abs": (Op.ABS, [Tensor([-3, 4], I32)], (I32,), [3, 4]),
    "float_prelu": (Op.PRELU, [Tensor([[-2, 3], [-4, -1]]), Tensor([0.5, 2])], (F32,), [[-1, 3], [-2, -2]]),
    "cast_saturates_floats": (Op.CAST, [Tensor([-1, 2.9, 256], F16)], (U8, (), 4, 100), [0, 2, 255]),
    "cast_saturates_integers": (Op.CAST, [Tensor([-1, 7, 256], I32)], (U8, (), 4, 100), [0, 7, 255]),
    "cast_ignores_the_scale": (Op.CAST, [Tensor([0, 200], U8, 4, 100)], (F16,), [0, 200]),
    "cast_truncates": (Op.CAST, [Tensor([-1.7, 1.7])], (I32,), [-1, 1]),
    "dequantize_per_channel": (
        Op.DEQUANTIZE, [Tensor([[1, 2], [3, 4]], PER_CHANNEL, channels=(1, [2, 0.5]))], (F16,), [[2, 1], [6, 2]]
    ),
    "dequantize_symmetric": (Op.DEQUANTIZE, [Tensor([-128, 3], Type.TENSOR_QUANT8_SYMM, 0.5)], (F32,), [-64, 1.5]),
    "quantize_unsigned": (Op.QUANTIZE, [Tensor([-99, 1.2, 99])], (U8, (), 0.5, 120), [0, 122, 255]),
    "concatenation_requantizes": (
        Op.CONCATENATION, [Tensor([10], U8, 1, 0), Tensor([10], U8, 2, 8), 0], (U8, (), 0.5, 1), [21, 9]
    ),
    "padding_is_the_zero_point": (Op.PAD, [Tensor([1], U8, 1, 9), [[1, 2]]], (U8, (), 1, 9), [9, 1, 9, 9]),
    "signed_mean": (Op.MEAN, [Tensor([[-100, -90]], S8, 1, 3), [0, 1], 0], (S8, (), 1, 3), [-95]),
    "squeeze_of_all_leaves_one": (Op.SQUEEZE, [Tensor([[[7]]]), Omitted(I32)], (F32,), [7]),
    "half_embedding": (Op.EMBEDDING_LOOKUP, [Tensor([1, 1], I32), Tensor([[1], [2]], F16)], (F16,), [[2], [2]]),
    "response_along_an_axis": (
        Op.LOCAL_RESPONSE_NORMALIZATION, [Tensor([[3, 1], [4, 0], [0, 0]]), 1, 0.0, 1.0, 0.5, 0], (F32,),
        [[0.6, 1], [0.8, 0], [0, np.nan]],
    ),
    "nearest_by_scale": (Op.RESIZE_NEAREST_NEIGHBOR, [Tensor(ROW), 0.6, 1.0, False], (F32,), [[[[1], [3]]]]),
    # In float32, 41 * (2 / 82) is just below 1.
    "nearest_positions_are_float32": (
        Op.RESIZE_NEAREST_NEIGHBOR, [Tensor([[[[1], [2]]]]), 82, 1, False], (F32,), [[[[1]] * 42 + [[2]] * 40]]
    ),
    "elu_with_alpha": (Op.ELU, [Tensor([-1, 2]), 0.5], (F32,), [0.5 * (np.exp(-1) - 1), 2]),
    "integer_range": (Ex.RANGE_EX, [fixed(10, I32), fixed(3, I32), fixed(-3, I32)], (I32,), [10, 7, 4]),
    "range_of_tenths": (Ex.RANGE_EX, [fixed([0]), fixed([0.3]), fixed([0.1])], (F32,), [0, 0.1, 0.2]),
    "integer_fill": (Ex.FILL_EX, [Tensor([1, 2], I32), Tensor([7], I32)], (I32,), [[7, 7]]),
    "inference_batch_norm": (
        Ex.FUSED_BATCH_NORM_V3_EX,
        [Tensor([[[[5]], [[5]]]]), *map(fixed, ([1, 2], [0, 1], [1, 3], [4, 1])), False, NCHW, 0.0],
        (F32,), [[[[2]], [[5]]]],
    ),
}  # fmt: skip


@pytest.mark.parametrize("devices", [["cpu"], None], ids=["cpu", "default"])
@pytest.mark.parametrize("name", CASES)
def test_operation(name, devices):
    code, operands, output, wanted = CASES[name]
    (got,) = run(code, operands, [output], devices)
    assert got.shape == np.shape(wanted)
    assert_allclose(got, wanted, rtol=1e-5)


def test_top_k_puts_the_later_of_equals_first():
    values, positions = run(Op.TOPK_V2, [Tensor([5, 7, 5, 7]), 3], [(F32,), (I32,)])
    assert (values.tolist(), positions.tolist()) == ([7, 7, 5], [3, 1, 2])


@pytest.mark.parametrize("rows", [1, 2, 5, 8, 9])
def test_a_hash_table_finds_each_key_and_nothing_between(rows):
    keys, lookups = np.arange(rows) * 2, np.arange(-1, 2 * rows + 1)
    operands = [Tensor(lookups, I32), fixed(keys, I32), fixed(keys[:, None] + 100)]
    found, hits = run(Op.HASHTABLE_LOOKUP, operands, [(F32,), (U8, (), 1)])
    assert_array_equal(hits, np.isin(lookups, keys))
    assert_array_equal(found[:, 0], np.where(hits, lookups + 100, 0))


def test_any_byte_but_zero_is_true():
    model, _ = build(Op.LOGICAL_AND, [Tensor([0, 0, 0], BOOL8), fixed([1, 1, 0], BOOL8)], [(BOOL8,)])
    assert run_model(model, [bytes([2, 0, 2])])[0].view(np.uint8).tolist() == [1, 0, 0]


def test_svdf_takes_the_state_that_the_specification_describes():
    operands = [Tensor([[2]]), fixed([[3]]), fixed([[1, 10, 100]]), Omitted(), Tensor([[4, 5]]), 1, 0]
    state, output = run(Op.SVDF, operands, [(F32,), (F32,)])
    assert (state.tolist(), output.tolist()) == ([[5, 6]], [[654]])


def test_parallel_linking_feeds_the_auxiliary_input_backwards():
    layer = [fixed([[1]]), fixed([[1]]), fixed([0]), fixed([[0]])]
    operands = [Tensor([[[1]], [[2]]]), *layer, *layer, Tensor([[[10]], [[20]]]), Omitted(), Omitted(), 0, True, True]
    assert run(Op.BIDIRECTIONAL_SEQUENCE_RNN, operands)[0].tolist() == [[[1, 30]], [[3, 20]]]


def test_detections_of_two_images_with_a_label_for_the_background():
    scores = Tensor([[[0, 0.9, 0.2], [0, 0.1, 0.1]], [[0, 0.1, 0.6], [0, 0.7, 0.1]]])
    boxes = [Tensor(np.zeros((2, 2, 4))), fixed([[1, 1, 2, 2], [5, 5, 2, 2]]), 1.0, 1.0, 1.0, 1.0]
    operands = [scores, *boxes, False, 2, 1, 1, 0.5, 0.5, True]
    kept, corners, labels, counts = run(Op.DETECTION_POSTPROCESSING, operands, [(F32,), (F32,), (I32,), (I32,)])
    assert_allclose(kept, [[0.9, 0], [0.7, 0.6]])
    assert corners.tolist() == [[[0, 0, 2, 2], [0, 0, 0, 0]], [[4, 4, 6, 6], [0, 0, 2, 2]]]
    assert (labels.tolist(), counts.tolist()) == ([[1, 0], [1, 2]], [1, 2])


@pytest.mark.parametrize(("seeds", "repeats"), [([3, 4], True), ([0, 0], False)])
def test_only_seeds_of_zero_draw_anew(seeds, repeats):
    model, inputs = build(Op.RANDOM_MULTINOMIAL, [Tensor(np.log([[0.1, 0.9]])), 4000, seeds], [(I32,)])
    session = neurun.Session(model.graph)
    (first,), (second,) = session.run(inputs).values(), session.run(inputs).values()
    assert np.array_equal(first, second) is repeats
    assert first.mean() == pytest.approx(0.9, abs=0.04)


def test_a_loop_reads_a_constant_and_grows_its_output():
    def subgraph(describe, output):
        model = nn.Model()
        x, extra, result = model.add_operand(F32, (0,)), model.add_operand(F32, (1,)), model.add_operand(*output)
        describe(model, x, extra, result)
        model.identify_inputs_and_outputs([x, extra], [result])
        model.finish()
        return model

    def sum_is_below_ten(model, x, extra, result):
        total = model.add_operand(F32, (1,))
        model.add_operation(Op.LESS, [total, model.add_constant(F32, [10])], [result])
        axes, keep = model.add_constant(I32, [0]), model.add_constant(Type.BOOL, True)
        model.add_operation(Op.REDUCE_SUM, [x, axes, keep], [total])

    def append(model, x, extra, result):
        model.add_operation(Op.CONCATENATION, [x, extra, model.add_constant(Type.INT32, 0)], [result])

    operands = [subgraph(sum_is_below_ten, (BOOL8, (1,))), subgraph(append, (F32, (0,))), Tensor([1]), fixed([4])]
    assert_array_equal(run(Op.WHILE, operands)[0], [1, 4, 4, 4])


@pytest.mark.parametrize(
    ("code", "operands", "text"),
    [
        (Op.ADD, [Tensor([1]), Tensor([1]), 7], r"ADD.*input 2 \(activation, operand 2\): 7 is not a FuseCode"),
        (Op.ADD, [Tensor([1, 2]), Tensor([1, 2, 3]), 0], "ADD.*do not broadcast"),
        (Op.ADD, [Tensor([1]), Tensor([1], F16), 0], r"ADD: input 1 \(b, operand 1\) must be TENSOR_FLOAT32"),
        (Op.ADD, [Tensor([1]), Tensor([1])], "ADD: takes 3 inputs, got 2"),
        (Op.CONV_2D, [Tensor(ROW)] * 9, "CONV_2D: takes 7, 8, 10, 11 or 13 inputs, got 9"),
        (Op.CONV_2D, [Tensor(ROW), fixed(ROW), fixed([0]), 3, 1, 1, 0], "3 is not a PaddingCode"),
        (
            Op.CONV_2D,
            [Tensor(np.ones((1, 1, 1, 2))), fixed(np.ones((2, 1, 1, 1))), fixed([0, 0]), 1, 1, 1, 0],
            "1 chan",
        ),
        (Op.MAX_POOL_2D, [Tensor(ROW), 1, 0, 1, 1, 1, 0], "MAX_POOL_2D.*stride"),
        (Op.MAX_POOL_2D, [Tensor(ROW), -1, 0, 0, 0, 1, 1, 1, 1, 0], "must not be negative"),
        (Op.RESIZE_BILINEAR, [Tensor(ROW), 2, 2, False, True, True], "exclude each other"),
        (Op.EMBEDDING_LOOKUP, [Tensor([2], I32), Tensor([[1], [2]])], "index"),
        (Op.SELECT, [Tensor([1], BOOL8), Tensor([1, 2]), Tensor([1, 2])], "one shape"),
        (Op.SPLIT, [Tensor([1, 2]), 0, 2], "the count is 2, but there are 1"),
    ],
)
def test_bad_operands(code, operands, text):
    with fails("BAD_DATA", text):
        run(code, operands)


def test_a_bias_with_the_wrong_scale_is_refused():
    with fails("BAD_DATA", r"FULLY_CONNECTED: input 2 \(bias, operand 2\) must have .* 0.25, got 2"):
        build(Op.FULLY_CONNECTED, [Tensor([[1]], U8, 0.5), fixed([[1]], U8, 0.5), fixed([0], I32, 2), 0], [(U8, (), 1)])


@pytest.mark.parametrize("bits", range(7))
@pytest.mark.parametrize(("function", "ideal"), [("tanh", np.tanh), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)))])
def test_the_integer_activations_stay_near_the_real_ones(function, ideal, bits):
    steps, x = np.arange(-32768, 32768).astype(np.int16), neurun.placeholder("x", (65536,), "int16")
    graph = neurun.Graph([x], neurun.ops.FixedPointActivation(function=function, integer_bits=bits)(x))
    (got,) = neurun.Session(graph, ["cpu"]).run(steps).values()
    assert_allclose(got, ideal(steps * 2.0 ** (bits - 15)) * 32768, atol=16)
