"""Models whose shapes change from call to call, and how each call's inputs are drawn.

DINOv2, MobileNetV3 and DETR are exported on first use, which needs torch, torchvision and transformers.
The last two have random weights.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_models import SHARED, Feed, exported, from_hub, kokoro, minilm, noise, sound, tokens

Draw = Callable[[int, int], int]
"""A random size from the first to the second, inclusive."""


class Stream(NamedTuple):
    path: Callable[[], Path]
    calls: int
    feed: Callable[[Draw], Feed]

    def feeds(self, seed: int, count: int | None = None) -> list[Feed]:
        generator = np.random.default_rng(seed)
        return [self.feed(lambda low, high: int(generator.integers(low, high + 1))) for _ in range(count or self.calls)]


def _dinov2():
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")


def _mobilenet():
    from torchvision.models import mobilenet_v3_large

    return mobilenet_v3_large()


def _detr():
    import torch
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            backbone = ResNetConfig(out_features=["stage4"])
            config = DetrConfig(
                use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, backbone_config=backbone
            )
            self.network = DetrForObjectDetection(config)

        def forward(self, pixels):
            found = self.network(pixels)
            return found.logits, found.pred_boxes

    return Detector()


def _sentences(draw: Draw) -> Feed:
    return tokens(draw(1, 16), draw(8, 96))


def _pictures(low: int, high: int) -> Callable[[Draw], Feed]:
    return lambda draw: {"pixel_values": noise(1, 3, draw(low, high), draw(low, high))}


def _phonemes(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(1, 60, (1, count))


def _piper(draw: Draw) -> Feed:
    """Without noise, so that every runtime makes a sound of the same length."""
    count = draw(30, 120)
    return {"input": _phonemes(count), "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}


def _kokoro(draw: Draw) -> Feed:
    return {"input_ids": _phonemes(draw(20, 60)), "style": noise(1, 256) / 10, "speed": np.float32([1])}


def _file_bytes(draw: Draw) -> Feed:
    count = draw(1, 16)
    return {"bytes": np.random.default_rng(count).integers(0, 257, (count, 2048), np.int32)}


def _shared(name: str) -> Callable[[], Path]:
    return partial(SHARED.joinpath, f"{name}.onnx")


_PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

STREAMS = {
    "MiniLM": Stream(minilm, 40, _sentences),
    "MiniLM quantized": Stream(partial(minilm, "model_quantized.onnx"), 40, _sentences),
    "DINOv2-small": Stream(partial(exported, "dinov2-small", _dinov2), 10, _pictures(140, 294)),
    "Piper": Stream(partial(from_hub, *_PIPER), 8, _piper),
    "Kokoro": Stream(partial(kokoro, "model.onnx"), 3, _kokoro),
    "MobileNetV3": Stream(partial(exported, "mobilenet-v3", _mobilenet), 60, _pictures(128, 384)),
    "DETR": Stream(partial(exported, "detr", _detr), 5, _pictures(256, 512)),
    "PP-OCR": Stream(
        _shared("ppocr_cls_mobilenet_v3_fp32"), 100, lambda draw: {"x": noise(draw(1, 6), 3, 48, draw(48, 320))}
    ),
    "Magika": Stream(_shared("magika_v3_fp32"), 30, _file_bytes),
    "ESPCN": Stream(_shared("espcn_x3_fp32"), 6, lambda draw: {"input": noise(draw(1, 4), 1, 224, 224)}),
    "Silero VAD": Stream(_shared("silero_vad_fp32"), 300, lambda draw: sound(draw(1, 16), 576, 16000)),
}
