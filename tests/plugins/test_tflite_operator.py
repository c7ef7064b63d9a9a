import numpy as np

from tests.tflite.building import Op, Subgraph, Tensor, build, fed

PLUGIN = """
from neurun.plugin import hookimpl
NEURUN_INTERFACE = 1
@hookimpl
def neurun_tflite_operators():
    return {"Times": lambda options, inputs, declared: inputs[0] * float(options)}
"""


def test_a_plugin_gives_a_custom_operator_its_meaning(site, cli, tmp_path):
    model, x, y = tmp_path / "times.tflite", tmp_path / "x.npy", tmp_path / "y.npz"
    model.write_bytes(build(Subgraph([Op("Times", [fed([0.0, 0.0])], [Tensor(shape=(2,), name="y")], b"7")])))
    np.save(x, np.float32([1, 6]))
    assert "Times" in cli("run", model, x).stderr
    site.add_module("times", PLUGIN)
    process = site.python("-m", "neurun", "run", model, x, "--output", y)
    assert process.returncode == 0, process.stderr
    assert np.load(y)["y"].tolist() == [7, 42]
