"""`hf://` addresses, served from a Hugging Face cache made here."""

import hashlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from neurun import NeurunError, Session, samples
from neurun.errors import ModelError
from tests.environment import require_module


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    constants = require_module("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--owner--repo", "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/v1").write_text(commit)
    (repository / "refs/main").write_text(commit)
    folder = repository / "snapshots" / commit / "int8"
    folder.mkdir(parents=True)
    (folder / "digits.tflite").write_bytes(samples.MODEL.read_bytes())
    return folder


@pytest.mark.usefixtures("snapshot")
def test_a_session_and_a_command_take_an_address(cli):
    assert Session("hf://owner/repo@v1/int8/digits.tflite").inputs[0].name == "image"
    result = cli("run", "hf://owner/repo/int8/digits.tflite", samples.IMAGE, "--labels", samples.LABELS, "--json")
    assert result.json["top"][0]["label"] == "seven"


@pytest.fixture
def adder(snapshot):
    """Adds 1, an initializer, and then 2, a Constant. Each is in a file that is not named after the model."""
    onnx = require_module("onnx")
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        adder (float[1] x) => (float[1] y) { b = Constant() s = Add(x, a) y = Add(s, b) }""")
    a, b = (onnx.numpy_helper.from_array(np.float32([n]), name) for name, n in [("a", 1), ("b", 2)])
    model.graph.initializer.append(a)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("value", b))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, snapshot / "adder.onnx", save_as_external_data=True, **apart)
    return lambda: Session("hf://owner/repo/int8/adder.onnx", ["cpu"]).run(np.float32([4]))["y"].item()


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_weights_that_a_model_names_are_fetched_too(snapshot, adder, name):
    assert adder() == 7
    (snapshot / name).unlink()
    with pytest.raises(ModelError, match=f"cannot download 'int8/{name}'"):
        adder()


@pytest.mark.parametrize("shared_names", [["adder.onnx", "a", "b"], ["a"], ["adder.onnx"]])
def test_weights_are_found_in_the_store_that_repositories_share(snapshot, adder, tmp_path, shared_names):
    def move(path, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(path.rename(target), path.parent))
        return target

    for name in ("adder.onnx", "a", "b"):
        digest = hashlib.sha256(name.encode()).hexdigest()
        blob = move(snapshot / name, tmp_path / "models--owner--repo/blobs" / digest)
        if name in shared_names:
            move(blob, tmp_path / "blobs" / digest[:2] / digest)
    assert adder() == 7
    move((snapshot / "a").resolve(), tmp_path / "private")
    with pytest.raises(ModelError, match="outside the model's folder"):
        adder()


@pytest.mark.usefixtures("snapshot")
@pytest.mark.parametrize("address", ["hf://", "hf://owner", "hf://owner/repo", "hf://owner/repo/absent.onnx"])
def test_a_bad_address_is_explained(address):
    with pytest.raises(NeurunError, match="expected hf://owner/repo/file"):
        Session(address)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(NeurunError, match="extra `hf`"):
        Session("hf://owner/repo/file.onnx")


class DroppingHub(BaseHTTPRequestHandler):
    """Promises a hundred bytes, and hangs up before it sends one."""

    def do_HEAD(self):
        self.send_response(200)
        for header in {"X-Repo-Commit": "b" * 40, "ETag": '"' + "c" * 40 + '"', "Content-Length": 100}.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *arguments):
        pass


def test_a_dropped_download_is_a_model_error(tmp_path, monkeypatch):
    constants = require_module("huggingface_hub.constants")
    with HTTPServer(("127.0.0.1", 0), DroppingHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        with pytest.raises(ModelError, match=r"cannot download 'model.onnx' of 'owner/repo'.*closed"):
            Session("hf://owner/repo/model.onnx")
        server.shutdown()
