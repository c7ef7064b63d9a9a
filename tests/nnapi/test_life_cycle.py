"""The state rules and result codes of models, compilations and executions."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurun_nnapi as nn
from neurun_nnapi import OperandType
from tests.nnapi.building import (
    BOOL8,
    F32,
    I32,
    U8,
    Op,
    Tensor,
    Type,
    build,
    compiled,
    execution_of,
    fails,
    fixed,
    relu,
    run_model,
)

X = np.array([[-1, 2], [3, -4]], np.float32)
RECTIFIED = [[0, 2], [3, 0]]


@pytest.fixture(scope="module")
def compilation():
    return compiled(relu())


@pytest.mark.parametrize(
    ("is_relaxed", "options", "precision"),
    [(False, {}, "float32"), (True, {}, "float16"), (True, {"precision": "float32"}, "float32")],
)
def test_a_relaxed_model_may_use_float16(is_relaxed, options, precision):
    model = nn.Model()
    x, y = (model.add_operand(F32, X.shape) for _ in range(2))
    model.add_operation(Op.RELU, [x], [y])
    model.identify_inputs_and_outputs([x], [y])
    model.relax_computation_float32_to_float16(is_relaxed)
    model.finish()
    assert nn.Compilation(model, **options).session().precision == precision


def ready(compilation):
    y = np.zeros_like(X)
    return execution_of(compilation, [X], [y]), y


@pytest.mark.parametrize(
    "arguments",
    [
        (99,),
        (Type.INT32, (1,)),
        (F32, (1,), 0.5),
        (F32, (1,), 0, 1),
        (I32, (1,), -1),
        (U8, (1,), 0),
        (U8, (1,), 1, 256),
        (U8, (1,), np.nan),
        (Type.TENSOR_QUANT8_SYMM, (1,), 1, 1),
        (F32, (-1,)),
        (F32, (1 << 16, 1 << 16)),
        (F32, (1,) * 17),
    ],
)
def test_a_bad_operand_type(arguments):
    with fails("BAD_DATA"):
        nn.Model().add_operand(*arguments)


@pytest.mark.parametrize(
    ("code", "dimensions", "value"),
    [
        (F32, (2,), bytes(4)),
        (F32, (0,), bytes(4)),
        (F32, (), bytes(8)),
        (F32, (2,), np.zeros(2, np.int32)),
        (F32, (2, 3), np.zeros((3, 2), np.float32)),
        (Type.INT32, (), 1.5),
        (Type.INT32, (), 1 << 40),
        (F32, (1,), "text"),
        (Type.MODEL, (), bytes(1)),
    ],
)
def test_a_value_that_does_not_fit(code, dimensions, value):
    model = nn.Model()
    with fails("BAD_DATA", "operand 0"):
        model.set_operand_value(model.add_operand(code, dimensions), value)


def test_a_value_is_copied_when_it_is_set():
    model, addend = nn.Model(), np.ones(100, np.float32)
    operands = [model.add_operand(F32, (1,)), model.add_constant(F32, addend), model.add_constant(Type.INT32, 0)]
    addend[:] = 7
    model.add_operation(Op.ADD, operands, [model.add_operand(F32)])
    model.identify_inputs_and_outputs([0], [3])
    model.finish()
    assert run_model(model, [np.float32([1])])[0].tolist() == [2] * 100


def test_a_refused_call_leaves_the_model_usable():
    model = nn.Model()
    x, y = model.add_operand(F32, (2, 2)), model.add_operand(F32, (2, 2))
    for call in (
        lambda: model.add_operation(Op.RELU, [x], [5]),
        lambda: model.add_operation(1000, [x], [y]),
        lambda: model.add_operation_ex(Op.RELU, [x], [y]),
        lambda: model.identify_inputs_and_outputs([x], [x]),
        lambda: model.identify_inputs_and_outputs([x], [-1]),
        lambda: model.set_operand_value(2, 0),
        lambda: model.set_operand_value_from_model(x, relu()),
        lambda: model.set_operand_symm_per_channel_quant_params(x, 0, [1, 1]),
    ):
        with fails("BAD_DATA"):
            call()
    model.add_operation(Op.RELU, [x], [y])
    model.identify_inputs_and_outputs([x], [y])
    model.finish()
    assert run_model(model, [X])[0].tolist() == RECTIFIED


@pytest.mark.parametrize(
    ("operations", "text"),
    [
        ([], "needs operations"),
        ([(1, 2)], "operand 1 in RELU:0 is never given a value"),
        ([(0, 1)], "operand 2 in the model's output list is never"),
        ([(0, 2), (0, 2)], "RELU:1 writes operand 2"),
        ([(2, 0)], "RELU:0 writes operand 0"),
        ([(1, 2), (2, 1)], "cycle"),
    ],
)
def test_finishing_checks_the_whole_and_a_failure_is_final(operations, text):
    model = nn.Model()
    for _ in range(3):
        model.add_operand(F32, (1,))
    for source, result in operations:
        model.add_operation(Op.RELU, [source], [result])
    model.identify_inputs_and_outputs([0], [2])
    with fails("BAD_DATA", text):
        model.finish()
    for call in (model.finish, lambda: nn.Compilation(model)):
        with fails("BAD_STATE"):
            call()


def test_per_channel_weights_need_their_scales():
    with fails("BAD_DATA", "has no scales"):
        build(Op.DEQUANTIZE, [Tensor([1, 2], Type.TENSOR_QUANT8_SYMM_PER_CHANNEL)])


def test_a_branch_must_agree_with_its_operation():
    with fails("BAD_DATA", "IF: the else model's input 0"):
        build(Op.IF, [Tensor([1], BOOL8), relu(), relu((3,)), Tensor(X)])


def test_calls_out_of_order():
    model, unfinished = relu(), nn.Compilation(relu())
    finished = compiled(model, ["cpu"])
    fresh, (done, _) = nn.Execution(finished), ready(finished)
    done.compute()
    twice = execution_of(finished, [X], [])
    for call in (
        model.finish,
        lambda: model.add_operand(F32),
        lambda: model.add_operation(Op.RELU, [0], [1]),
        lambda: model.set_operand_value(0, X),
        lambda: model.identify_inputs_and_outputs([0], [1]),
        model.relax_computation_float32_to_float16,
        lambda: nn.Compilation(relu(finish=False)),
        lambda: relu(finish=False).supported_operations(["cpu"]),
        lambda: nn.Model().set_operand_value_from_model(0, relu(finish=False)),
        finished.finish,
        lambda: finished.set_preference(0),
        lambda: finished.set_priority(100),
        lambda: finished.set_timeout(1),
        lambda: finished.set_caching(".", bytes(32)),
        lambda: nn.Execution(unfinished),
        lambda: nn.Burst(unfinished),
        lambda: unfinished.alignment("input", 0),
        lambda: fresh.output_shape(0),
        fresh.duration,
        lambda: twice.set_input(0, X),
        twice.enable_input_and_output_padding,
        done.compute,
        done.start_compute,
        done.set_reusable,
        done.set_measure_timing,
        done.duration,
        lambda: done.set_input(0, X),
        lambda: done.set_loop_timeout(1),
    ):
        with fails("BAD_STATE"):
            call()


def test_bad_arguments(compilation):
    execution, unfinished = nn.Execution(compilation), nn.Compilation(relu())
    for call in (
        lambda: nn.Compilation(relu(), []),
        lambda: nn.Compilation(relu(), ["cpu", "cpu"]),
        lambda: unfinished.set_preference(3),
        lambda: unfinished.set_priority(0),
        lambda: unfinished.set_timeout(1),
        lambda: unfinished.set_caching(".", b"short"),
        lambda: compilation.padding("output", 1),
        execution.compute,
        execution.set_measure_timing,
        lambda: execution.set_timeout(1),
        lambda: execution.set_input(1, X),
        lambda: execution.set_input(-1, X),
        lambda: execution.set_input(0, X.astype(np.int32)),
        lambda: execution.set_input(0, X.reshape(1, 4)),
        lambda: execution.set_input(0, X.T),
        lambda: execution.set_input(0, X.tolist()),
        lambda: execution.set_input(0, bytes(12)),
        lambda: execution.set_input(0, bytes(20)),
        lambda: execution.set_input(0, X, OperandType(F32, (4,))),
        lambda: execution.set_input(0, bytes(16), OperandType(I32, (2, 2))),
        lambda: execution.set_output(0, bytes(16)),
        lambda: execution.burst_compute(nn.Burst(compiled(relu()))),
        lambda: nn.Execution(compiled(relu((0, 2)))).set_input(0, bytes(16)),
        lambda: nn.Execution(compiled(relu(()))).set_input(0, bytes(4)),
    ):
        with fails("BAD_DATA"):
            call()


def test_an_input_that_is_needed_cannot_be_omitted(compilation):
    execution = execution_of(compilation, [None], [np.zeros_like(X)])
    with fails("BAD_DATA", r"RELU: input 0 \(x, operand 0\) has no value"):
        execution.compute()
    with fails("BAD_STATE", "has failed"):
        execution.output_shape(0)


def test_an_omitted_output_is_left_out():
    model, inputs = build(Op.TOPK_V2, [Tensor([1, 3, 2]), 1], [(F32, (1,)), (I32, (1,))])
    position = np.zeros(1, np.int32)
    execution_of(compiled(model), inputs, [None, position]).compute()
    assert position.tolist() == [1]


def test_one_compilation_takes_many_shapes():
    compilation = compiled(relu((0, 2)))
    for rows in (1, 5, 1):
        x, y = np.arange(-3, rows * 2 - 3, dtype=np.float32), np.zeros(64, np.float32)
        execution = nn.Execution(compilation)
        execution.set_input(0, x.tobytes(), OperandType(F32, (rows, 2)))
        execution.set_output(0, y)
        execution.compute()
        assert execution.output_shape(0) == (rows, 2)
        assert y.tolist() == [*np.maximum(x, 0), *[0] * (64 - x.size)]


def test_a_short_output_buffer_is_untouched_and_the_shape_is_reported():
    y = np.full(3, 9, np.float32)
    execution = execution_of(compiled(relu(())), [X], [y])
    with fails("OUTPUT_INSUFFICIENT_SIZE", "needs 16 bytes"):
        execution.compute()
    assert (execution.output_shape(0), y.tolist()) == ((2, 2), [9, 9, 9])


def test_an_output_must_have_the_shape_it_was_set_with():
    execution = execution_of(compiled(relu(())), [X], [])
    execution.set_output(0, bytearray(16), OperandType(F32, (4,)))
    with fails("BAD_DATA", r"has the shape \[2, 2\]"):
        execution.compute()


def test_padded_and_unaligned_buffers(compilation):
    execution, y = nn.Execution(compilation), bytearray(b"\xff" * 24)
    execution.enable_input_and_output_padding()
    execution.set_input(0, memoryview(b"." + X.tobytes() + b"...")[1:])
    execution.set_output(0, memoryview(y)[1:])
    execution.compute()
    assert y == b"\xff" + np.float32(RECTIFIED).tobytes() + b"\xff" * 7


def test_a_reusable_execution_reads_its_buffer_anew(compilation):
    x, y, burst = X.copy(), np.zeros_like(X), nn.Burst(compilation)
    execution = execution_of(compilation, [x], [y])
    execution.set_reusable()
    for compute in (
        execution.compute,
        lambda: execution.burst_compute(burst),
        lambda: execution.start_compute().wait(),
    ):
        x *= -2
        compute()
        assert np.array_equal(y, np.maximum(x, 0))


def test_timing():
    execution, _ = ready(compiled(relu(), ["cpu"]))
    execution.set_measure_timing()
    start = time.perf_counter_ns()
    execution.compute()
    assert 0 < execution.duration(nn.DurationCode.DURATION_ON_HARDWARE) < time.perf_counter_ns() - start


def test_a_started_computation_ends_without_being_waited_for(compilation):
    execution, y = ready(compilation)
    execution.start_compute()
    deadline = time.monotonic() + 30
    while y.tolist() != RECTIFIED and time.monotonic() < deadline:
        time.sleep(0.001)
    assert y.tolist() == RECTIFIED


def test_dependencies_order_executions_and_pass_on_errors(compilation):
    first, middle = ready(compilation)
    last = np.zeros_like(X)
    execution_of(compilation, [middle], [last]).start_compute_with_dependencies([first.start_compute()]).wait()
    assert last.tolist() == RECTIFIED
    broken = execution_of(compilation, [None], [last]).start_compute()
    event = ready(compilation)[0].start_compute_with_dependencies([broken])
    for _ in range(2):
        with fails("BAD_DATA", "has no value"):
            event.wait()


def test_threads_share_a_compilation(compilation):
    def rectified(number):
        y = np.zeros_like(X)
        execution_of(compilation, [X * number], [y]).start_compute().wait()
        return y[0, 1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rectified, range(200))) == list(range(0, 400, 2))


def test_devices_are_backends_and_say_what_they_support():
    devices = {device.name: device for device in nn.devices()}
    assert devices["cpu"].type is devices["acl_neon"].type is nn.DeviceTypeCode.DEVICE_CPU
    model = nn.Model()
    seeds, x, bits, result = (model.add_operand(code, shape) for code, shape in [(F32, (1, 1)), *[(I32, (1,))] * 3])
    model.add_operation(Op.NEG, [bits], [result])
    model.add_operation(
        Op.LSH_PROJECTION, [seeds, x, model.add_constant(F32, [1]), model.add_constant(Type.INT32, 2)], [bits]
    )
    model.identify_inputs_and_outputs([seeds, x], [result])
    model.finish()
    assert model.supported_operations([devices["acl_neon"]]) == [True, False]
    assert model.supported_operations([devices["cpu"], devices["acl_neon"]]) == [True, True]
    with fails("BAD_DATA", "no selected backend can run 'LSH_PROJECTION:1"):
        compiled(model, [devices["acl_neon"]])
    placement = compiled(model, [devices["cpu"], devices["acl_neon"]]).session().placement
    assert {each.backend for each in placement} == {"cpu", "acl_neon"}


def test_shapes_that_do_not_fit_fail_the_compilation():
    compilation = nn.Compilation(build(Op.RESHAPE, [Tensor(X), fixed([3], I32)])[0])
    with fails("BAD_DATA", "RESHAPE:0.*cannot reshape"):
        compilation.finish()
    with fails("BAD_STATE", "failed"):
        nn.Execution(compilation)


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(nn.NnapiError(nn.ResultCode.BAD_STATE, "cause", "remedy")))
    assert (error.code, str(error)) == (nn.ResultCode.BAD_STATE, "cause; remedy")


def test_the_plugin_loads_none_of_the_api():
    script = "import sys, neurun_nnapi.plugin; print(*sorted(m for m in sys.modules if 'nnapi' in m))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "neurun_nnapi neurun_nnapi.plugin\n"
