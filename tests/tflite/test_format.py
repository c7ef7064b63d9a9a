"""The corners of the file format, and files that cannot be run."""

import pickle
import struct

import numpy as np
import pytest

import neurun
import neurun_cpu
import neurun_tflite.plugin
from neurun.errors import LimitExceeded, ModelError, Unsupported
from neurun.plugin import Registry, hookimpl
from neurun_tflite import schema as our_schema
from neurun_tflite.tables import Tables
from tests.tflite import oracle
from tests.tflite.building import Op, Subgraph, Tensor, assemble, build, const, fed, options, pack, schema
from tests.tflite.cases.case import noise
from tests.tflite.cases.others import sparse

X, WEIGHTS = noise(2, 4), noise(3, 4)


def layer(weights=None):
    op = Op(
        "FULLY_CONNECTED", [fed(X, name="x"), weights or const(WEIGHTS, name="w")], [Tensor(shape=(2, 3), name="y")]
    )
    return assemble(Subgraph([op]))


def run(data, *inputs):
    return list(neurun.Session(data).run(inputs).values())


def members(enum):
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def test_the_enumerations_are_those_of_the_schema():
    assert members(schema.BuiltinOperator).items() >= our_schema.OPERATORS.items()
    assert members(schema.TensorType).items() >= our_schema.TYPES.items()


OPTION_LAYOUTS = {
    members(enum)[number]: layout
    for enum, layouts in [(schema.BuiltinOptions, our_schema.OPTIONS), (schema.BuiltinOptions2, our_schema.OPTIONS_2)]
    for number, layout in layouts.items()
}


@pytest.mark.parametrize("name", OPTION_LAYOUTS)
def test_each_option_is_read_as_the_schema_writes_it(name):
    def read(table):
        tables = Tables(pack(table))
        fields = tables.read(tables.root, OPTION_LAYOUTS[name])
        return {key[0].lower() + key[1:]: np.asarray(value).tolist() for key, value in fields.items()}

    table = getattr(schema, f"{name}T")()
    defaults = read(table)
    assert all(value == (getattr(table, key) or type(value)()) for key, value in defaults.items())
    kinds = [entry.partition(":")[2] for entry in OPTION_LAYOUTS[name].split() if entry != "-"]
    for key, kind in zip(defaults, kinds, strict=True):
        changed = getattr(schema, f"{name}T")()
        number = {"f32": -2.5, "i64": -(1 << 40), "i32": -70000, "i8": -7, "u8": 200}.get(
            kind.partition("=")[0].strip("[]")
        )
        value = [number] * 2 if "[" in kind else "name" if kind == "text" else number or not defaults[key]
        setattr(changed, key, value)
        assert read(changed) == defaults | {key: value}


def test_weights_are_not_copied():
    data = pack(layer())
    assert np.shares_memory(neurun.Session(data).graph.tensors["w"].data, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("misalignment", [0, 1])
def test_buffers_may_follow_the_flatbuffer(misalignment):
    model, start = layer(), 4096 + misalignment
    model.buffers[1] = schema.BufferT(offset=start, size=WEIGHTS.nbytes)
    data = pack(model).ljust(start, b"\0") + WEIGHTS.tobytes()
    np.testing.assert_allclose(run(data, X)[0], X @ WEIGHTS.T, rtol=1e-5)
    with pytest.raises(ModelError, match="truncated"):
        neurun.Session(data[:-1])


def test_an_early_file_has_only_the_deprecated_operator_code():
    model = layer()
    model.operatorCodes[0].builtinCode = 0
    np.testing.assert_allclose(run(pack(model), X)[0], X @ WEIGHTS.T, rtol=1e-5)


def test_an_early_hybrid_file_stores_int8_weights_as_uint8():
    steps = np.round(WEIGHTS * 60).astype(np.int8)
    model = layer(const(steps.view(np.uint8), scale=1 / 60))
    model.subgraphs[0].operators[0].builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    model.subgraphs[0].operators[0].builtinOptions = options("FullyConnected")
    oracle.assert_close(run(pack(model), X)[0], oracle.LiteRT(pack(model)).run([X])[0], oracle.HYBRID_ERROR)


def test_every_tensor_has_a_distinct_name_and_can_be_requested():
    x, a, b, unread = fed([1.0, -2.0], name=""), Tensor(name="same"), Tensor(name="same"), Tensor(name="unread")
    steps = [Op("ABS", [x], [a]), Op("SQUARE", [x], [unread]), Op("NEG", [a], [b])]
    session = neurun.Session(build(Subgraph(steps, [x], [b, b, x])))
    assert [array.tolist() for array in session.run(x.data).values()] == [[-1, -2], [-1, -2], [1, -2]]
    results = session.run({"tensor_0": x.data}, outputs=["same", "same#2", "unread"])
    assert [array.tolist() for array in results.values()] == [[1, 2], [-1, -2], [1, 4]]


def test_free_dimensions_take_any_size():
    x, y = (Tensor(shape=(1, 1, n), signature=(-1, -1, n)) for n in (4, 3))
    table = options("FullyConnected", keepNumDims=True)
    session = neurun.Session(build(Subgraph([Op("FULLY_CONNECTED", [x, const(WEIGHTS)], [y], table)], [x])))
    assert (session.inputs[0].shape, session.inputs[0].signature) == ((1, 1, 4), (None, None, 4))
    for shape in [(1, 5, 4), (3, 2, 4)]:
        (result,) = pickle.loads(pickle.dumps(session)).run(noise(*shape)).values()
        np.testing.assert_allclose(result, noise(*shape) @ WEIGHTS.T, atol=1e-5)


def test_an_input_without_a_rank_takes_any_shape_but_a_scalar_does_not():
    model = assemble(Subgraph([Op("MUL", [fed(1.0), fed(2.0)], [Tensor()], options("Mul"))]))
    model.subgraphs[0].tensors[1].hasRank = True
    np.testing.assert_array_equal(run(pack(model), X, np.float32(2))[0], X * 2)
    with pytest.raises(neurun.NeurunError, match=r"must have shape \[\]"):
        run(pack(model), X, X)


def chain(*names):
    tensors = [fed(X), *(Tensor() for _ in names)]
    return build(Subgraph([Op(name, [x], [y]) for name, x, y in zip(names, tensors, tensors[1:], strict=False)]))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["SKIP_GRAM", "ABS", "Mine", "STABLEHLO_SORT"], r"custom 'Mine', SKIP_GRAM, STABLEHLO_SORT; .*plugin"),
        (["FlexErf", "Mine"], r"Flex.*'FlexErf', custom 'Mine'"),
        (["edgetpu-custom-op"], "compiled for the Edge TPU"),
    ],
)
def test_unsupported_operators_are_named_all_at_once(names, message):
    with pytest.raises(Unsupported, match=message):
        neurun.Session(chain(*names))


def test_a_plugin_defines_a_custom_operator():
    class Plugin:
        NEURUN_INTERFACE = 1

        @hookimpl
        def neurun_tflite_operators(self):
            return {"Times": lambda factor, inputs, declared: inputs[0] * factor[0]}

    registry = Registry()
    for plugin in (neurun_cpu, neurun_tflite.plugin, Plugin()):
        registry.add(plugin)
    data = build(Subgraph([Op("Times", [fed(X)], [Tensor()], b"\x03")]))
    np.testing.assert_array_equal(*neurun.Session(data, ["cpu"], registry=registry).run(X).values(), X * 3)


@pytest.mark.parametrize("type_name", ["INT2", "UINT4", "FLOAT8_E4M3FN", "FLOAT8_E5M2", "STRING", "VARIANT"])
def test_an_unsupported_type_is_refused_by_name(type_name):
    model = layer()
    model.subgraphs[0].tensors[1].type = getattr(schema.TensorType, type_name)
    with pytest.raises(Unsupported, match=f"'w' holds {type_name.lower()}"):
        neurun.Session(pack(model))


@pytest.mark.parametrize(
    ("kind", "message"), [("Blockwise", "blockwise"), ("MultiAxis", "multi-axis"), ("Custom", "custom")]
)
def test_other_kinds_of_quantization_are_refused_by_name(kind, message):
    model = layer(const(WEIGHTS.astype(np.int8), scale=1.0))
    quantization = model.subgraphs[0].tensors[1].quantization
    quantization.detailsType = getattr(schema.QuantizationDetails, f"{kind}Quantization")
    quantization.details = getattr(schema, f"{kind}QuantizationT")()
    with pytest.raises(Unsupported, match=f"{message} quantization"):
        neurun.Session(pack(model))


def test_an_external_buffer_is_refused_by_name():
    model = layer()
    model.subgraphs[0].tensors[1].buffer, model.subgraphs[0].tensors[1].externalBuffer = 0, 1
    with pytest.raises(Unsupported, match="external buffer"):
        neurun.Session(pack(model))


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("model", "version", 2, "schema version 2"),
        ("model", "subgraphs", [], "no subgraph"),
        ("subgraph", "inputs", [0, 0], "input twice"),
        ("subgraph", "outputs", [3], "tensor 3 of 3"),
        ("operator", "inputs", [0, -2], "tensor -2 of 3"),
        ("operator", "inputs", [0, -1], "input 1 is missing"),
        ("operator", "inputs", [0, 1, 1, 1], "at most 3 inputs"),
        ("operator", "inputs", [2, 1], "'y' is read before"),
        ("operator", "outputs", [0], "overwrites an input"),
        ("operator", "opcodeIndex", 1, "operator code 1 of 1"),
        ("weights", "buffer", 9, "buffer 9 of 2"),
        ("weights", "shape", [3, -4], r"shape \[3, -4\]"),
        ("weights", "shape", [4, 4], "needs 64 bytes, but its buffer has 48"),
        ("weights", "shape", [4, 3], "cannot reshape"),
        ("weights", "type", 99, "unknown type"),
    ],
)
def test_a_damaged_field_is_named(part, field, value, message):
    model = layer()
    (subgraph,) = model.subgraphs
    parts = {"model": model, "subgraph": subgraph, "operator": subgraph.operators[0], "weights": subgraph.tensors[1]}
    setattr(parts[part], field, value)
    with pytest.raises(ModelError, match=message):
        neurun.Session(pack(model))


@pytest.mark.parametrize(("field", "values"), [("arraySegments", [0, 9, 8, 12]), ("arrayIndices", [0, 1, 2, 4] * 3)])
def test_a_damaged_sparse_layout_is_refused(field, values):
    weights = sparse(WEIGHTS, (0, 1), {1})
    getattr(weights.sparsity.dimMetadata[1], field).values = values
    with pytest.raises(ModelError, match="sparse layout"):
        neurun.Session(pack(layer(weights)))


def test_a_file_cut_short_anywhere_is_refused():
    data = pack(layer()).rstrip(b"\0")
    for length in range(len(data) - 1):
        with pytest.raises(ModelError):
            neurun.Session(data[:length])


@pytest.mark.parametrize(
    "op",
    [
        Op("FILL", [const([1 << 20, 1 << 20]), const(1.0)], [Tensor()]),
        Op("RANGE", [const(0, "int64"), const(1 << 40, "int64"), const(1, "int64")], [Tensor("int64")]),
        Op("ABS", [Tensor(shape=(1 << 30, 1 << 30), variable=True)], [Tensor()]),
        Op(
            "DENSIFY",
            [Tensor(shape=(1 << 30, 1 << 30), data=WEIGHTS, sparsity=schema.SparsityParametersT())],
            [Tensor()],
        ),
    ],
    ids=lambda op: op.name,
)
def test_a_huge_tensor_is_refused_before_it_is_made(op):
    with pytest.raises(LimitExceeded):
        neurun.Session(build(Subgraph([op])))


def test_constants_count_towards_the_limit_on_memory():
    parts = [sparse(np.eye(1, 200, dtype=np.float32), (0, 1), {1}) for _ in range(20)]
    data = build(Subgraph([Op("ADD_N", parts, [Tensor()])]))
    with pytest.raises(LimitExceeded, match="constants"):
        neurun.Session(data, limits=neurun.Limits(memory_bytes=10_000))


def test_a_variable_tensor_is_given_as_the_run_leaves_it():
    state, identity = Tensor(shape=(1, 2), variable=True, name="state"), const(np.eye(2, dtype=np.float32))
    op = Op("RNN", [fed([[1.0, 2.0]]), identity, identity, const([0.0, 0.0]), state], [Tensor()], options("RNN"))
    session = neurun.Session(build(Subgraph([op])), outputs=["state"])
    assert [session.run([[1.0, 2.0]])["state"].tolist() for _ in range(2)] == [[[1, 2]], [[2, 4]]]


def test_a_scale_too_small_to_divide_by_still_gives_zero():
    """tf.math.is_finite becomes x - x, and the int16x8 converter gives that this scale."""
    x = fed([23830, -9], "int16", scale=3e-5)
    op = Op("SUB", [x, x], [Tensor("int16", (2,), scale=3.6e-43)], options("Sub"))
    assert run(build(Subgraph([op])), x.data)[0].tolist() == [0, 0]


def test_one_hot_takes_values_with_scales_of_their_own():
    on, off = const(127, "int8", scale=1 / 255, zero_point=-128), const(0, "int8", scale=4e-9)
    y = Tensor("int8", (1, 3), scale=1 / 255, zero_point=-128)
    op = Op("ONE_HOT", [fed([1]), const(3), on, off], [y], options("OneHot", axis=-1))
    assert run(build(Subgraph([op])), np.int32([1]))[0].tolist() == [[-128, 127, -128]]


def test_a_padding_value_of_another_type_is_refused():
    op = Op("PADV2", [fed([5], "int16", scale=0.1), const([[1, 1]]), const(-3.0)], [Tensor("int16", (3,), scale=0.1)])
    with pytest.raises(neurun.NeurunError, match="cannot be padded with float32"):
        neurun.Session(build(Subgraph([op])))


def pool_options(padding, stride, window):
    return struct.pack("10i", padding, *stride[::-1], *window[::-1], 0, 0, 0, 0, 0)


def test_mediapipe_pooling_gives_each_maximum_and_its_place_in_the_window():
    """Worked by hand. The windows of the last column overhang, and the padding must not win."""
    image = fed(np.array([[-1, 5, 2], [4, 5, 7], [-3, -9, -8], [-2, -6, -7]], np.float32).reshape(1, 4, 3, 1))
    op = Op("MaxPoolingWithArgmax2D", [image], [Tensor(), Tensor()], pool_options(1, (2, 2), (2, 2)))
    greatest, places = run(build(Subgraph([op])), image.data)
    assert greatest[0, :, :, 0].tolist() == [[5, 7], [-2, -7]]
    np.testing.assert_allclose(places[0, :, :, 0], [[1.1, 2.1], [2.1, 2.1]])


def test_mediapipe_pooling_and_unpooling_agree_with_xnnpack():
    image, greatest, places = fed(noise(2, 4, 6, 5)), Tensor(shape=(2, 2, 2, 5)), Tensor(shape=(2, 2, 2, 5))
    table = pool_options(2, (2, 3), (2, 3))
    steps = [
        Op("MaxPoolingWithArgmax2D", [image], [greatest, places], table),
        Op("MaxUnpooling2D", [greatest, places], [Tensor(shape=image.shape)], table),
    ]
    data = build(Subgraph(steps))
    np.testing.assert_array_equal(run(data, image.data), oracle.LiteRT(data, oracle.XNNPACK).run([image.data]))
