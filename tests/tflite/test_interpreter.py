"""Each script runs against both Interpreters, with only the import changed, and must give the same answers."""

import multiprocessing

import numpy as np
import pytest

import neurun_tflite
from neurun import Session, samples
from neurun_tflite import interpreter as ours
from tests.environment import require_module, shared_files
from tests.tflite import oracle, programs
from tests.tflite.building import Op, Subgraph, Tensor, build, const, options
from tests.tflite.cases import all_cases, recurrent
from tests.tflite.cases.case import noise

theirs = require_module("ai_edge_litert.interpreter")

SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def assert_same(mine, expected):
    assert type(mine) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(mine.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(mine, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        oracle.assert_close(mine, expected, 1e-5)
    else:
        assert mine == expected


def outcome(function, *arguments, **named):
    try:
        return function(*arguments, **named)
    except Exception as error:
        return type(error)


def classifier():
    """Tensor 0 is the input [?, 4], 2 the embedding [?, 6] and 4 the output [?, 3]."""
    x, embedding, y = (Tensor(shape=(1, n), signature=(-1, n), name=name) for name, n in [("x", 4), ("e", 6), ("y", 3)])
    table = options("FullyConnected")
    layers = [
        Op("FULLY_CONNECTED", [x, const(noise(6, 4)), None], [embedding], table),
        Op("FULLY_CONNECTED", [embedding, const(noise(3, 6)), None], [y], table),
    ]
    return build(Subgraph(layers, [x], signature="serving_default"))


def keras_lstm(start):
    """An LSTM as Keras converts it. `start(variable)` gives the operators that fill a state, and their inputs."""
    x, y = Tensor(shape=(2, 3, 5)), Tensor(shape=(2, 3, 4))
    operands = recurrent.lstm_operands(False, False, False, False)
    (first, first_inputs), (second, second_inputs) = map(start, operands[17:19])
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    layer = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *operands], [y], table)
    return build(Subgraph([*first, *second, layer], [x, *first_inputs, *second_inputs]))


def ready(module, model, **named):
    interpreter = module.Interpreter(model_content=model, **named)
    interpreter.allocate_tensors()
    return interpreter


def predict(interpreter, *arrays):
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def preserving(module, model):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return ready(module, model, experimental_preserve_all_tensors=True, experimental_op_resolver_type=kernels)


@script
def resize_strictly_before_allocating_like_openwakeword(module):
    interpreter = module.Interpreter(model_content=classifier(), num_threads=1)
    interpreter.resize_tensor_input(0, [5, 4], strict=True)
    early = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.allocate_tensors()
    return early, interpreter.get_output_details(), predict(interpreter, noise(5, 4))


@script
def resize_on_every_call_and_read_an_embedding_like_birdnet(module):
    interpreter, answers = preserving(module, classifier()), []
    for step, batch in enumerate((1, 1, 3, 3, 1)):
        interpreter.resize_tensor_input(0, [batch, 4])
        interpreter.allocate_tensors()
        answers += predict(interpreter, noise(batch, 4, salt=step))
        answers += [interpreter.get_tensor(2), interpreter.get_tensor_details()]
    return answers


@script
def write_and_read_through_views_like_pycoral(module):
    interpreter = ready(module, samples.MODEL.read_bytes())
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    pixels, scores, answers = interpreter.tensor(source["index"]), interpreter.tensor(result["index"]), []
    for salt in range(3):
        pixels()[0][:, :] = noise(8, 8, 1, low=-128, high=127, dtype="int8", salt=salt)
        interpreter.invoke()
        answers += [int(scores().argmax()), interpreter.get_tensor(source["index"])]
    return answers, source["quantization_parameters"], result["quantization"]


@script
def a_held_view_stops_the_next_run(module):
    interpreter = ready(module, classifier())
    row = interpreter.tensor(0)()[0]
    calls = [interpreter.invoke, interpreter.allocate_tensors, lambda: interpreter.resize_tensor_input(0, [2, 4])]
    refused = [outcome(call) for call in calls]
    del row
    return refused, [outcome(call) for call in calls]


@script
def results_are_copies_and_inputs_last(module):
    interpreter, array = ready(module, classifier()), noise(1, 4)
    first = predict(interpreter, array)
    array[:] = 9
    interpreter.resize_tensor_input(0, (1, 4))
    interpreter.allocate_tensors()
    interpreter.invoke()
    return first, interpreter.get_tensor(4), predict(interpreter, noise(4, 2).T[:1]), interpreter.get_tensor(1)


@script
def signature_runners(module):
    interpreter = module.Interpreter(model_content=classifier())
    runner = interpreter.get_signature_runner()
    answers = [interpreter.get_signature_list(), runner.get_input_details(), runner.get_output_details()]
    answers += [runner(x_alias=noise(batch, 4)) for batch in (1, 4, 4, 2)]
    wrong = [{}, {"x": noise(1, 4)}, {"x_alias": noise(1, 4, dtype="float64")}]
    return answers, runner.get_output_details(), [outcome(runner, **inputs) for inputs in wrong]


@script
def signatures_share_variables(module):
    interpreter = module.Interpreter(model_content=programs.signatures_that_share_a_variable()[0])
    add, scaled = map(interpreter.get_signature_runner, ("add", "scaled"))
    answers = [outcome(interpreter.get_signature_runner, key) for key in (None, "other")]
    for factor in (2, 3):
        answers += [scaled(factor_alias=np.array(factor, np.float32)), add(x_alias=programs.VECTOR)]
    return answers, interpreter.num_subgraphs(), interpreter.get_tensor_details(1)[0]


@script
def only_variable_tensors_are_reset(module):
    case, form = all_cases()["RNN-1-float32"]
    op = case.op(form)
    op.outputs[0].shape = op.inputs[-1].shape
    answers = []
    for data, array in [(build(Subgraph([op])), op.inputs[0].data), (programs.running_total()[0], programs.VECTOR)]:
        interpreter = ready(module, data)
        answers += [predict(interpreter, array) for _ in range(2)]
        interpreter.reset_all_variables()
        answers += predict(interpreter, array)
    return answers


@script
def a_variable_tensor_can_be_read_and_set(module):
    case, form = all_cases()["RNN-1-float32"]
    interpreter = ready(module, build(Subgraph([case.op(form)])))
    interpreter.set_tensor(4, noise(2, 4))
    return predict(interpreter, noise(2, 5)), interpreter.get_tensor(4)


@script
def an_output_whose_size_depends_on_data(module):
    x = Tensor("bool", (4,))
    interpreter = ready(module, build(Subgraph([Op("WHERE", [x], [Tensor("int64", (1, 1), signature=(-1, 1))])], [x])))
    masks = np.array([[1, 0, 1, 1], [0, 1, 0, 0]], bool)
    return [(predict(interpreter, mask), interpreter.get_output_details()) for mask in masks]


@script
def bad_arguments(module):
    model = classifier()
    calls = [
        {}, {"model_path": "absent.tflite"}, {"model_content": b"not a model" * 9}, {"model_content": model[:99]},
        {"model_path": "a", "model_content": model}, {"model_content": model, "num_threads": 0},
        {"model_content": model, "num_threads": 1.5}, {"model_content": model, "experimental_op_resolver_type": 2},
    ]  # fmt: skip
    return [outcome(module.Interpreter, **named) for named in calls]


@script
def calls_out_of_order(module):
    interpreter = module.Interpreter(model_content=classifier())
    calls = [
        interpreter.invoke, interpreter.tensor(0), lambda: interpreter.get_tensor(0),
        lambda: interpreter.set_tensor(0, noise(1, 4)), interpreter.reset_all_variables,
    ]  # fmt: skip
    before = [outcome(call) for call in calls]
    interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [2, 4])
    return before, [outcome(call) for call in calls]


@script
def wrong_tensors(module):
    interpreter = ready(module, classifier())
    values = [noise(1, 4, dtype="float64"), noise(4), noise(2, 4), [[1, 2, 3, 4]]]
    answers = [outcome(interpreter.set_tensor, 0, value) for value in values]
    answers += [outcome(interpreter.get_tensor, *indices) for indices in [(-1,), (99,), (0, 1), ("x",)]]
    answers += [outcome(interpreter.resize_tensor_input, 0, shape, True) for shape in ([1, 5], [4], [[1, 4]])]
    answers += [outcome(interpreter.resize_tensor_input, 99, [1]), outcome(interpreter.get_tensor_details, 1)]
    interpreter.resize_tensor_input(0, [1, 5])
    return answers, outcome(interpreter.allocate_tensors)


@script
def an_unknown_custom_operator_fails_when_allocating(module):
    x = Tensor(shape=(1,))
    interpreter = module.Interpreter(model_content=build(Subgraph([Op("edgetpu-custom-op", [x], [Tensor()])], [x])))
    return interpreter.get_input_details(), outcome(interpreter.allocate_tensors)


@script
def lstm_states_that_are_fed_computed_or_float16(module):
    def fed(variable):
        return [], [variable]

    def computed(variable):
        source = Tensor(shape=variable.shape)
        return [Op("TANH", [source], [variable])], [source]

    def widened(variable):
        return [Op("DEQUANTIZE", [const(np.zeros(variable.shape, "float16"))], [variable])], []

    answers = []
    for start in (fed, computed, widened):
        interpreter = ready(module, keras_lstm(start))
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        for salt, detail in enumerate(inputs):
            interpreter.set_tensor(detail["index"], noise(*detail["shape"].tolist(), salt=salt))
        for _ in range(3):
            interpreter.invoke()
            answers += [interpreter.get_tensor(detail["index"]) for detail in inputs + outputs]
    return answers


@script
def allocating_before_resizing_a_size_that_cannot_be_1(module):
    x, best = Tensor(shape=(1,), signature=(-1,)), [Tensor(shape=(2,)), Tensor("int32", (2,))]
    flat = Tensor(shape=(1,), signature=(-1,))
    size = Tensor("int32", (1,))
    ops = [Op("SHAPE", [x], [size], options("Shape", outType=2)), Op("RESHAPE", [x, size], [flat])]
    interpreter = ready(module, build(Subgraph([*ops, Op("TOPK_V2", [flat, const(2)], best)], [x])))
    too_early = outcome(interpreter.invoke)
    interpreter.resize_tensor_input(0, [5])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, noise(5))
    interpreter.invoke()
    return too_early, [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


@script
def resize_the_output_as_well_as_the_input(module):
    interpreter, answers = ready(module, classifier()), []
    for batch, announced in [(3, [3, 3]), (2, [7]), (2, [5, 3])]:
        interpreter.resize_tensor_input(0, [batch, 4])
        interpreter.resize_tensor_input(4, announced)
        answers += [interpreter.get_output_details()[0]["shape"], outcome(interpreter.invoke)]
        interpreter.allocate_tensors()
        answers += [interpreter.get_output_details(), predict(interpreter, noise(batch, 4))]
    refused = [(1, [5, 6]), (4, [2, 9], True), (4, [-1, 3]), (-1, [1])]
    return answers, [outcome(interpreter.resize_tensor_input, *arguments) for arguments in refused]


@script
def resize_the_states_of_an_lstm_for_another_batch(module):
    interpreter = ready(module, keras_lstm(lambda variable: ([], [])))
    answers = predict(interpreter, noise(2, 3, 5))
    interpreter.resize_tensor_input(0, [5, 3, 5])
    for state in interpreter._get_ops_details()[0]["inputs"][18:20]:
        interpreter.resize_tensor_input(state, [5, 4])
    interpreter.allocate_tensors()
    return answers + [predict(interpreter, noise(5, 3, 5, salt=step)) for step in range(2)]


@script
def the_class_for_custom_operators_runs_other_models_too(module):
    interpreter = module.InterpreterWithCustomOps(custom_op_registerers=[], model_content=classifier())
    interpreter.allocate_tensors()
    return predict(interpreter, noise(1, 4))


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_gives_the_answers_of_litert(name):
    assert_same(SCRIPTS[name](ours), SCRIPTS[name](theirs))


def detect_like_frigate(module_name, path, frame):
    module = require_module(module_name)
    interpreter = module.Interpreter(model_path=path, num_threads=2, experimental_delegates=[])
    interpreter.allocate_tensors()
    predict(interpreter, frame)
    boxes, classes, scores, count = (interpreter.tensor(d["index"])()[0] for d in interpreter.get_output_details())
    return boxes[0].copy(), int(classes[0]), float(scores[0]), int(count)


def test_detection_under_forkserver_like_frigate(shared):
    photo = require_module("PIL.Image").open(shared / "models/inputs/cat.png").convert("RGB").resize((300, 300))
    arguments = str(shared / "models/ssd_mobilenet_v1_uint8.tflite"), np.asarray(photo)[None]
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        mine, expected = (pool.apply(detect_like_frigate, (module.__name__, *arguments)) for module in (ours, theirs))
    np.testing.assert_allclose(mine[0], expected[0], atol=0.02)
    assert mine[1:] == pytest.approx(expected[1:], abs=0.03)


@pytest.mark.parametrize("caught", [ValueError, OSError])
@pytest.mark.parametrize("load", [neurun_tflite.load_delegate, neurun_tflite.Delegate])
def test_a_delegate_fails_to_load_in_either_way_that_programs_catch(caught, load):
    with pytest.raises(caught, match=r"libedgetpu\.so"):
        load("libedgetpu.so.1.0", {"device": "usb"})


def test_it_has_all_of_litert_s_public_classes_and_functions():
    defined = {name for name, item in vars(theirs).items() if getattr(item, "__module__", "") == theirs.__name__}
    assert {name for name in defined if not name.startswith("_")} <= set(neurun_tflite.__all__)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_successive_runs_of_a_program_are_those_of_a_session(name):
    model, runs = programs.PROGRAMS[name]()
    interpreter, session = ready(ours, model), Session(model, ["cpu"])
    for arrays in runs:
        for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        assert_same(predict(interpreter, *arrays), list(session.run(arrays).values()))


def test_a_variable_may_change_its_shape():
    interpreter = ready(ours, programs.variable_that_grows()[0])
    before = interpreter._get_ops_details()[2]["outputs"][0]
    for count in range(1, 5):
        assert predict(interpreter, programs.VECTOR)[0].tolist() == [5, 6, *[1, -2, 3] * count]
        assert interpreter.get_output_details()[0]["shape"].tolist() == [2 + 3 * count]
        if count > 2:
            assert interpreter.get_tensor(before).tolist() == [5, 6, *[1, -2, 3] * (count - 1)]


def test_it_has_all_of_litert_s_public_methods():
    for name in ("Interpreter", "SignatureRunner"):
        public = {method for method in dir(getattr(theirs, name)) if not method.startswith("_")}
        interpreter = neurun_tflite.Interpreter(model_content=classifier())
        assert public <= set(dir(interpreter if name == "Interpreter" else interpreter.get_signature_runner()))


@pytest.mark.parametrize("path", shared_files("models/*.tflite"))
def test_the_details_are_those_of_litert(path):
    def details(module):
        interpreter = module.Interpreter(str(path))
        tensors = interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_tensor_details()
        return *tensors, interpreter.get_signature_list()

    mine, expected = details(ours), details(theirs)
    # LiteRT lists its kernels' scratch tensors after the model's.
    np.testing.assert_equal(mine, (*expected[:2], expected[2][: len(mine[2])], expected[3]))


def test_an_intermediate_is_that_of_the_last_run_without_being_announced():
    interpreter, reference = ready(ours, classifier()), preserving(theirs, classifier())
    for salt in range(3):
        for each in (interpreter, reference):
            predict(each, noise(1, 4, salt=salt))
            each.set_tensor(0, noise(1, 4, salt="next"))
        assert_same(interpreter.get_tensor(2), reference.get_tensor(2))


def test_reading_intermediates_does_not_advance_the_state(shared):
    model = (shared / "models/microwakeword_okay_nabu_int8.tflite").read_bytes()
    interpreter, preserved = ready(ours, model), preserving(ours, model)
    layers = [op["outputs"][0] for op in interpreter._get_ops_details() if op["op_name"] == "CONV_2D"]
    for salt in range(6):
        frame = noise(1, 3, 40, low=-128, high=127, dtype="int8", salt=salt)
        assert_same(predict(interpreter, frame), predict(preserved, frame))
        for index in layers[:salt:2]:
            assert_same(interpreter.get_tensor(index), preserved.get_tensor(index))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04" + bytes(99), "zip archive"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")],
)
def test_a_lookalike_is_named(content, message):
    with pytest.raises(ValueError, match=message):
        ours.Interpreter(model_content=content)


def test_a_renamed_onnx_file_is_named(shared):
    with pytest.raises(ValueError, match=r"(?i)format is .?onnx"):
        ours.Interpreter(model_content=(shared / "models/espcn_x3_fp32.onnx").read_bytes())
