"""Races neurun against LiteRT and OpenVINO on .tflite models, and checks its outputs.

    pip install ai-edge-litert matplotlib && pip install --no-deps openvino
    python benchmarks/race.py --threads 1 2

With `--no-deps`, OpenVINO comes without its telemetry. The exit status is 1 if neurun fails or is wrong on any model.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

import neurun.tools
import peers
import race_report
from timing import machine, race

SPEED_SET = """
    blazeface_full_sparse_fp16 blazeface_short_fp16 captcha_crnn_while_hybrid conformer_fp32 deeplab_v3_257_fp32
    efficientnet_lite_objectron_fp16 face_landmark_fp16 hand_landmark_lite_fp16 mobilenet_v1_025_224_fp32
    mobilenet_v2_224_fp32 pose_landmark_full_fp16 selfie_segmentation_fp16 tiny_kws_dscnn_hybrid tiny_resnet8_fp32
    tiny_vww_mobilenet_fp32 kws_dscnn_int16x8 mobilenet_v1_075_192_uint8 mobilenet_v2_224_int8 mobilenet_v2_224_uint8
    movenet_lightning_int8 ssd_mobilenet_v1_uint8 ssd_mobilenet_v3_small_int8 tiny_kws_dscnn_int8 tiny_resnet8_int8
    tiny_vww_mobilenet_int8 unet_prisma_int8 yamnet_int8
"""
SMALL_SET = """
    tiny_autoencoder_fp32 keyword_svdf_int8 micro_speech_int8 microwakeword_okay_nabu_int8 mnist_lstm_int8
    tiny_autoencoder_int8
"""
SETS = {"speed": SPEED_SET.split(), "small": SMALL_SET.split()}
MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
TOLERANCE = 1e-3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("filters", nargs="*", help="race the folder's models whose names contain one of these, instead of the sets")
    add("--models", type=Path, default=MODELS, help="the folder of .tflite files")
    add("--sets", nargs="+", choices=[*SETS, "other"], default=list(SETS), help="`other` is the rest of the folder")
    add("--threads", nargs="+", type=int, default=[1])
    add("--seconds", type=float, default=1.5, help="timing per model, shared among the contestants")
    add("--batch", type=int, default=1)
    add("--backends", type=lambda names: names.split(","), help="neurun's backends, as A,B")
    add("--peers", nargs="*", choices=list(peers.PEERS), default=list(peers.PEERS))
    add("--no-check", dest="check", action="store_false", help="do not check neurun's outputs")
    add("--json", type=Path, help="write the results here")
    add("--load", type=Path, help="report on results written earlier, instead of racing")
    add("--markdown", type=Path, help="write the tables here")
    add("--chart", type=Path, help="draw the chart here (.svg or .png)")
    return parser.parse_args()


def set_of(model: Path) -> str:
    return next((name for name, members in SETS.items() if model.stem in members), "other")


def choose_models(arguments: argparse.Namespace) -> list[Path]:
    found = sorted(arguments.models.glob("*.tflite"), key=lambda model: (set_of(model) != "speed", model))
    if arguments.filters:
        return [model for model in found if any(part in model.stem for part in arguments.filters)]
    return [model for model in found if set_of(model) in arguments.sets]


def random_inputs(model: Path, batch: int = 1) -> list[np.ndarray]:
    session = neurun.Session(model, ["cpu"])
    shapes = {info.name: (batch * info.shape[0], *info.shape[1:]) for info in session.inputs if info.shape}
    return list(neurun.tools.random_inputs(session, shapes).values())


def with_batch(model: Path, batch: int, folder: Path) -> Path:
    """A copy for the peers, which cannot change the batch size where a RESHAPE has 1 baked in."""
    from ai_edge_litert import schema_py_generated as schema

    data = bytearray(model.read_bytes())
    root = schema.Model.GetRootAs(data)
    graph = root.Subgraphs(0)
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        if tensor.ShapeLength() and tensor.Shape(0) == 1 and not root.Buffers(tensor.Buffer()).DataLength():
            tensor.ShapeAsNumpy()[0] = batch
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        code = root.OperatorCodes(operator.OpcodeIndex()).DeprecatedBuiltinCode()
        if code == schema.BuiltinOperator.RESHAPE and operator.InputsLength() == 2:
            shape = root.Buffers(graph.Tensors(operator.Inputs(1)).Buffer())
            if shape.DataLength() and (sizes := shape.DataAsNumpy().view(np.int32))[0] == 1:
                sizes[0] = batch
    copy = folder / model.name
    copy.write_bytes(data)
    return copy


def distance(got: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    """The worst relative L2 error among the outputs."""
    pairs = [(np.float64(a).ravel(), np.float64(b).ravel()) for a, b in zip(got, wanted, strict=True)]
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]))


def check(model: Path, inputs: list[np.ndarray], first_outputs: dict[str, object]) -> tuple[bool, str]:
    """Two right implementations of a quantized model drift apart, so one that leaves LiteRT must equal `cpu`."""
    ours = list(first_outputs["neurun"].values())
    if "LiteRT" in first_outputs and (error := distance(ours, first_outputs["LiteRT"])) <= TOLERANCE:
        return True, f"{error:.0e} from LiteRT" if error else "equals LiteRT"
    reference = neurun.Session(model, ["cpu"])
    quantized = any(value.quantization for value in reference.graph.tensors.values())
    if "LiteRT" in first_outputs and not quantized:
        return False, f"{error:.0e} from LiteRT"
    wanted = list(reference.run(inputs).values())
    if all(map(np.array_equal, ours, wanted)):
        return True, "equals cpu"
    error = distance(ours, wanted)
    return error <= TOLERANCE and all(array.dtype.kind == "f" for array in ours), f"{error:.0e} from cpu"


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


@contextlib.contextmanager
def silenced():
    """The peers log from native code as they load."""
    saved = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def race_model(model: Path, threads: int, arguments: argparse.Namespace) -> dict:
    inputs = random_inputs(model, arguments.batch)
    calls = {"neurun": peers.neurun(model, inputs, threads, arguments.backends)}
    first_outputs, failures = {"neurun": calls["neurun"]()}, {}
    for name in arguments.peers:
        try:
            with silenced(), tempfile.TemporaryDirectory() as folder:
                file = model if arguments.batch == 1 else with_batch(model, arguments.batch, Path(folder))
                call = peers.PEERS[name](file, inputs, threads)
                first_outputs[name], calls[name] = call(), call
        except Exception as error:
            failures[name] = describe(error)
    right, verdict = check(model, inputs, first_outputs) if arguments.check else (True, "not checked")
    return {"seconds": race(calls, arguments.seconds), "failures": failures, "right": right, "outputs": verdict}


def race_in_child(model: Path, threads: int, arguments: argparse.Namespace) -> dict:
    """A process per model: no threads are left over from the last one, and a crash costs one row."""
    result = {"model": model.stem, "set": set_of(model), "threads": threads}
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            return result | child.submit(race_model, model, threads, arguments).result()
        except (BrokenProcessPool, neurun.NeurunError) as error:
            return result | {"seconds": {}, "failures": {"neurun": describe(error)}, "right": False, "outputs": "none"}


def race_all(arguments: argparse.Namespace) -> dict:
    models = choose_models(arguments)
    if not models:
        sys.exit(f"no chosen .tflite model is in {arguments.models}; name some, or try --sets other")
    # Imported once here for all the children. A peer that is absent is reported with each model.
    with contextlib.suppress(ImportError):
        importlib.import_module("ai_edge_litert.interpreter")
    with contextlib.suppress(ImportError):
        peers.import_openvino()
    results = []
    for threads in arguments.threads:
        for model in models:
            results.append(race_in_child(model, threads, arguments))
            print(race_report.progress_line(results[-1]), file=sys.stderr, flush=True)
    return {"machine": machine(), "batch": arguments.batch, "peers": arguments.peers, "results": results}


def main() -> None:
    arguments = parse_arguments()
    report = json.loads(arguments.load.read_text()) if arguments.load else race_all(arguments)
    tables = race_report.markdown(report)
    print(tables, *race_report.failures(report), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    if arguments.markdown:
        arguments.markdown.write_text(tables)
    if arguments.chart:
        race_report.draw_chart(report, arguments.chart)
    sys.exit(not all(result["right"] for result in report["results"]))


if __name__ == "__main__":
    main()
