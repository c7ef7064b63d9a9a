from tests.tflite.building import Op, Subgraph, Tensor, const, fed, options
from tests.tflite.cases.case import Case, ints, whole, x


def body(name, dtype="float32"):
    a, b, result = (Tensor(dtype) for _ in range(3))
    return Subgraph([Op(name, [a, b], [result])] if name else [], [a, b], [result if name else b])


def cases():
    for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        for dtype in ("float32", "int32"):
            yield Case(f"STABLEHLO_{name}", [whole(3, 4, dtype=dtype), whole(3, 4, dtype=dtype, salt=1)])
    for dtype in ("int32", "bool"):
        yield Case("STABLEHLO_AND", [whole(3, 4, dtype=dtype), whole(3, 4, dtype=dtype, salt=1)])
    yield Case("STABLEHLO_SHIFT_LEFT", [whole(4, low=0), fed([0, 1, 5, 20])])
    for low, high, gaps in [((1, 0), (2, 3), (0, 0)), ((1, -1), (-2, 1), (2, 1))]:
        table = options("StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=gaps)
        yield Case("STABLEHLO_PAD", [x(3, 4), const(0.5)], table)
    yield from windows()
    yield from indexing()


def windows():
    for code, name in enumerate(("ADD", "MULTIPLY", "MINIMUM", "MAXIMUM"), 1):
        initial = const({"ADD": 0.0, "MULTIPLY": 1.0, "MINIMUM": 1.0, "MAXIMUM": -0.5}[name])
        table = options(
            "StablehloReduceWindow",
            windowDimensions=(1, 2, 3),
            windowStrides=(1, 2, 1),
            baseDilations=(1, 1, code % 2 + 1),
            windowDilations=(1, 2, 1),
            padding=(0, 0, 1, 2, -1, 1),
            bodySubgraphIndex=1,
        )
        yield Case("STABLEHLO_REDUCE_WINDOW", [x(2, 6, 5), initial], table, subgraphs=(body(f"STABLEHLO_{name}"),))
        geometry = [ints(*values, dtype="int64") for values in ((2, 3), (2, 1), (1, 2))]
        yield Case("REDUCE_WINDOW", [x(6, 7), initial, *geometry], options("ReduceWindow", reduceFunction=code))


def indexing():
    starts = [[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]]
    for positions, offsets, collapsed, mapped, axis, sizes in [
        (fed(starts), (2, 3), (0,), (1, 0), 2, (1, 2, 2)),
        (fed([[2], [0]], "int64"), (0, 2), (1,), (1,), 1, (3, 1, 1)),
        (fed([[1, 0, 2], [3, 1, 0]]), (1,), (0, 1), (0, 1), 0, (1, 1, 2)),
    ]:
        table = options(
            "StablehloGather",
            offsetDims=offsets,
            collapsedSliceDims=collapsed,
            startIndexMap=mapped,
            indexVectorDim=axis,
            sliceSizes=sizes,
        )
        rank = positions.data.ndim - 1 + len(offsets)
        yield Case("STABLEHLO_GATHER", [x(3, 4, 2), positions], table, [Tensor(shape=[1] * rank)])
    for name in (None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"):
        for positions, updates, window, inserted, mapped, axis in [
            (fed([[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]]), x(2, 3, 2, 2), (2, 3), (0,), (1, 0), 2),
            (fed([[3], [1]], "int64"), x(3, 2, 2), (0, 2), (1,), (1,), 1),
        ]:
            table = options(
                "StablehloScatter",
                updateWindowDims=window,
                insertedWindowDims=inserted,
                scatterDimsToOperandDims=mapped,
                indexVectorDim=axis,
                updateComputationSubgraphIndex=1,
            )
            yield Case("STABLEHLO_SCATTER", [x(3, 4, 2), positions, updates], table, subgraphs=(body(name),))
