"""The published ONNX models that neurun is checked and timed on, with seeded inputs. The first input is timed."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

SHARED = Path(__file__).resolve().parents[2] / "shared" / "models"

Feed = dict[str, np.ndarray]


class Model(NamedTuple):
    path: Callable[[], Path]
    feeds: list[Feed]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def file_bytes(count: int) -> Feed:
    return {"bytes": np.random.default_rng(count).integers(0, 257, (count, 2048), np.int32)}


def sound(batch: int, samples: int, rate: int) -> Feed:
    return {"input": noise(batch, samples) / 10, "state": noise(2, batch, 128) / 10, "sr": np.array(rate)}


def tokens(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def from_hub(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def minilm(name: str = "model.onnx") -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")


def _made_once(name: str, write: Callable[[Path], object]) -> Path:
    path = user_cache_path("neurun-benchmarks", ensure_exists=True) / name
    if not path.exists():
        write(draft := path.with_suffix(f".{os.getpid()}.onnx"))
        draft.replace(path)
    return path


def exported(name: str, network: Callable[[], object]) -> Path:
    """A PyTorch network that takes pictures of any size."""

    def export(path: Path) -> None:
        import torch

        torch.manual_seed(0)
        free, example = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}, (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(network().eval(), example, path, input_names=list(free), dynamic_axes=free, dynamo=False)

    return _made_once(f"{name}.onnx", export)


def resnet50() -> Path:
    def network():
        from transformers import ResNetForImageClassification

        return ResNetForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False)

    return exported("resnet-50", network)


def optimised_minilm() -> Path:
    def optimise(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(minilm()), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))

    return _made_once("minilm-optimised.onnx", optimise)


def kokoro(name: str = "model_quantized.onnx") -> Path:
    return from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}")


def rcnn(name: str) -> Path:
    """torchvision's "fasterrcnn" or "maskrcnn". Its trained weights are not on the Hub, so they are seeded ones."""

    def export(path: Path) -> None:
        import torch
        import torchvision

        torch.manual_seed(0)
        sizes = {"min_size": 480, "max_size": 640, "box_score_thresh": 0.0, "box_detections_per_img": 20}
        network = torchvision.models.get_model(f"{name}_resnet50_fpn", weights=None, weights_backbone=None, **sizes)
        # Untrained, the activations would grow from layer to layer. One pass gives the batch norms their statistics.
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            network.backbone(torch.randn(1, 3, 256, 256))
        free, example = {"image": {1: "height", 2: "width"}}, ([torch.rand(3, 480, 640)],)
        torch.onnx.export(
            network.eval(), example, path, input_names=list(free), dynamic_axes=free, opset_version=17, dynamo=False
        )

    return _made_once(f"{name}.onnx", export)


def _shared(name: str, *feeds: Feed) -> tuple[str, Model]:
    return name, Model(partial(SHARED.joinpath, f"{name}.onnx"), list(feeds))


SHARED_MODELS = dict(
    [
        _shared("espcn_x3_fp32", *({"input": noise(batch, 1, 224, 224)} for batch in (1, 2))),
        _shared("magika_v3_fp32", file_bytes(1), file_bytes(3)),
        _shared("ppocr_cls_mobilenet_v3_fp32", {"x": noise(1, 3, 48, 192)}, {"x": noise(2, 3, 37, 101)}),
        _shared("silero_vad_fp32", sound(1, 576, 16000), sound(3, 576, 16000), sound(2, 288, 8000)),
        _shared("squeezenet_fp16", {"data_0": noise(1, 3, 224, 224).astype(np.float16)}),
        _shared("yunet_320_fp32", {"input": np.abs(noise(1, 3, 320, 320)) * 64}),
    ]
)
MODELS = SHARED_MODELS | {
    "MiniLM, 16 tokens": Model(minilm, [tokens(1, 16)]),
    "MiniLM, 128 tokens": Model(minilm, [tokens(1, 128), tokens(1, 1), tokens(3, 21), tokens(1, 43)]),
    "MiniLM quantized, 16 tokens": Model(partial(minilm, "model_quantized.onnx"), [tokens(1, 16)]),
    "MiniLM quantized, 128 tokens": Model(partial(minilm, "model_quantized.onnx"), [tokens(1, 128)]),
    "ResNet-50": Model(resnet50, [{"pixel_values": noise(*shape)} for shape in ((1, 3, 224, 224), (2, 3, 97, 130))]),
}
