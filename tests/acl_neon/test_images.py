"""An image is data: another process runs it, with no compiler."""

import numpy as np
import pytest

from neurun import Session
from neurun.errors import BackendError
from neurun_acl_neon.compiling import compile_image
from neurun_acl_neon.image import Image
from neurun_acl_neon.loading.host import runnable_targets
from tests.acl_neon.fresh import run_python
from tests.acl_neon.networks import Network

RUN_IMAGE = """
import sys
sys.modules["llvmlite"] = sys.modules["pydantic"] = None
import numpy as np
from neurun_acl_neon.image import Image
from neurun_acl_neon.loading.loader import Context, LoadedImage
image = Image.from_bytes(open({folder!r} + "/image", "rb").read())
context = Context(LoadedImage(image))
context.resize(())
outputs = [np.empty(shape, port.dtype) for shape, port in zip(context.output_shapes(), image.interface.outputs)]
context.run_on((np.load({folder!r} + "/input.npy"), *outputs))
print(b"".join(output.tobytes() for output in outputs).hex())
"""


def prepare_image(network, target, folder):
    """Gives a script that runs it, and what that must print."""
    session = Session(network.graph, ["acl_neon"])
    (plan,) = session.engine.main.plans()
    (folder / "image").write_bytes(b"".join(compile_image(plan.graph, target, 2).blocks()))
    np.save(folder / "input.npy", network.input)
    wanted = b"".join(output.tobytes() for output in session.run(network.input).values())
    return RUN_IMAGE.format(folder=str(folder)), f"{wanted.hex()}\n"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_process_that_cannot_import_llvm_gets_the_same_bits(dtype, tmp_path):
    script, wanted = prepare_image(Network(1, dtype), runnable_targets()[0], tmp_path)
    assert run_python(script) == wanted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-200], "cut short"),
        (lambda data: data.replace(b'"version": 3', b'"version": 9'), "version 3"),
    ],
)
def test_a_damaged_image_is_refused(change, message, tmp_path):
    prepare_image(Network(1, "int8"), runnable_targets()[0], tmp_path)
    with pytest.raises(BackendError, match=message):
        Image.from_bytes(change((tmp_path / "image").read_bytes()))
