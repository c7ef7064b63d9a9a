"""Compiled libraries beside a Session: python benchmarks/libraries.py [PART OF A NAME ...]

Each model's library must give the Session's bits, from C and from its Python module. Then the module and the Session
race. The last table has a whole C program beside a Python program with LiteRT.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import neurun
from neurun.tools import random_inputs
from neurun_acl_neon.compiling import compile_image
from neurun_acl_neon.loading.host import runnable_targets
from onnx_models import SHARED_MODELS
from race import MODELS
from startup import FIRST_RESULT, input_types, start
from timing import geometric_mean, machine, markdown_table, race

sys.path.append(str(Path(__file__).parents[1]))
from tests.shipping.libraries import Library, joined

STARTED = MODELS / "mobilenet_v2_224_int8.tflite"


def compare(model: Path, folder: Path) -> tuple[bool, float]:
    """Whether the bits are the same, and the Session's time over the module's."""
    session = neurun.Session(model, threads=1)
    feed = SHARED_MODELS[model.stem].feeds[0] if model.suffix == ".onnx" else random_inputs(session)
    examples = {info.name: feed[info.name].shape for info in session.inputs if None in info.shape}
    library = Library(model, folder, threads=[1], examples=examples)
    arrays, compiled = list(feed.values()), library.model(1)
    wanted = joined([session.run(arrays).values()])
    is_same = library.output([arrays]) == wanted == joined([compiled.run(arrays).values()])
    medians = race({"session": lambda: session.run(arrays), "module": lambda: compiled.run(arrays)}, 0.2)
    return is_same, medians["session"] / medians["module"]


def starts(folder: Path) -> str:
    library, session = Library(STARTED, folder), neurun.Session(STARTED)
    runs, ours, theirs = [list(random_inputs(session).values())], [], []
    peer = FIRST_RESULT.format(runtime="litert", model=str(STARTED), types=input_types(STARTED), threads=1)
    for _ in range(9):
        began = time.perf_counter()
        library.output(runs)
        ours.append(time.perf_counter() - began)
        theirs.append(start(peer, folder)[0])
    # The program waits for more input after its result, and meanwhile its peak can be read.
    with subprocess.Popen(["stdbuf", "-o0", folder / "run_files", "1"], stdin=-1, stdout=-1) as child:
        child.stdin.write(joined(runs))
        child.stdin.flush()
        child.stdout.read(1)
        peak = int(Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    image = compile_image(session.engine.main.plans()[0].graph, runnable_targets()[0], 1)
    extra = (folder / "libnet.so").stat().st_size - sum(array.nbytes for array in image.constants)
    row = [
        STARTED.stem,
        *(f"{1e3 * statistics.median(own):.1f}" for own in (ours, theirs)),
        f"{peak:.1f}",
        extra // 1000,
    ]
    return markdown_table(["model", "C program, ms", "LiteRT, ms", "peak MiB", "KB beyond the weights"], [row])


def main() -> None:
    rows, ratios = [], []
    for model in sorted([*MODELS.glob("*.tflite"), *MODELS.glob("*.onnx")]):
        if any(part in model.stem for part in sys.argv[1:] or [""]):
            try:
                with tempfile.TemporaryDirectory() as folder:
                    is_same, ratio = compare(model, Path(folder))
                ratios.append(ratio)
                rows.append([model.stem, is_same, f"{ratio:.2f}"])
            except neurun.NeurunError as error:
                rows.append([model.stem, "refused", " ".join(str(error).split())[:90]])
    rows.append(["geometric mean", "", f"{geometric_mean(ratios):.2f}"])
    print(machine(), markdown_table(["model", "same bits", "speed beside a Session"], rows), sep="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        print(f"\n{starts(Path(folder))}")


if __name__ == "__main__":
    main()
