"""Networks from torchvision, timm and transformers, with random weights. CI runs the `small` forms of the last."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch


class Network(NamedTuple):
    """`inputs(batch, size)` makes its arguments. The first of `sizes` is the usual one; with one, only batches vary."""

    module: torch.nn.Module
    inputs: Callable
    sizes: tuple

    def exported(self):
        arguments = self.inputs(2, self.sizes[0])
        free = {2: [1], 4: [2, 3]}.get(arguments[0].dim(), []) if len(self.sizes) > 1 else []
        axes = dict.fromkeys([0, *free], torch.export.Dim.AUTO)
        with torch.no_grad():
            return torch.export.export(
                self.module, arguments, dynamic_shapes={"inputs": tuple(axes for _ in arguments)}
            )


class FirstOutput(torch.nn.Module):
    def __init__(self, module, names=()):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs):
        result = self.module(**dict(zip(self.names, inputs, strict=True))) if self.names else self.module(*inputs)
        return next(iter(result.values())) if isinstance(result, dict) else result


def images(batch, side):
    return (torch.randn(batch, 3, side, side),)


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -3:] = 0
    return torch.randint(3, 90, (batch, length)), mask


def _calibrated(module, inputs, sizes, names=()):
    """Fresh weights may give all zeros, or vanish layer by layer, and then any runtime would agree with PyTorch."""
    module = FirstOutput(module, names).eval()
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.abs().max() < 1e-4:
                parameter.normal_(std=0.02)
        if norms:
            for norm in norms:
                norm.train().momentum = 1.0
            module(*inputs(2, sizes[0]))
            for norm in norms:
                norm.eval().running_var.add_(0.1)
    return Network(module, inputs, sizes)


def from_torchvision(name, sizes=(224, 160, 256), **options):
    from torchvision.models import get_model

    return _calibrated(get_model(name, weights=None, **options), images, sizes)


def from_timm(name, sizes=(224, 160, 256)):
    import timm

    return _calibrated(timm.create_model(name), images, sizes)


def from_transformers(kind, inputs, names, sizes, full, tiny, head="Model", part=None, small=False):
    import transformers

    config = getattr(transformers, f"{kind}Config")(**full | (tiny if small else {}))
    module = getattr(transformers, kind + head)(config)
    return _calibrated(getattr(module, part) if part else module, inputs, sizes, names)


def _text(kind, full, tiny, head="Model"):
    return partial(from_transformers, kind, tokens, ("input_ids", "attention_mask"), (128, 24, 77), full, tiny, head)


def _layers(width, depth, heads, inner):
    return {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads, "intermediate_size": inner}


def _sound(batch, length):
    return (torch.randn(batch, length),)


def _spectrum(batch, frames):
    return (torch.randn(batch, 80, frames),)


_TINY = _layers(32, 1, 4, 64)
_FEW_WORDS = {"vocab_size": 100}
_DECODER = {"use_cache": False}
_SEGMENTER = {"weights_backbone": None}

TRANSFORMERS = {
    "bert": _text("Bert", _layers(384, 6, 12, 1536), _TINY | _FEW_WORDS),
    "distilbert": _text("DistilBert", {}, {"dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 64} | _FEW_WORDS),
    "roberta": _text("Roberta", _layers(768, 6, 12, 3072), _TINY | _FEW_WORDS),
    "t5_encoder": _text("T5", _DECODER,
                        {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1} | _FEW_WORDS, "EncoderModel"),
    "gpt2": _text("GPT2", _DECODER, {"n_embd": 32, "n_layer": 1, "n_head": 4} | _FEW_WORDS, "LMHeadModel"),
    "llama": _text("Llama", _layers(576, 8, 9, 1536) | {"num_key_value_heads": 3} | _DECODER,
                   _TINY | _FEW_WORDS | {"num_key_value_heads": 2}, "ForCausalLM"),
    "wav2vec2": partial(from_transformers, "Wav2Vec2", _sound, ("input_values",), (16000, 9000, 24000),
                        _layers(768, 4, 12, 3072), _TINY | {"conv_dim": (8,) * 7, "num_conv_pos_embeddings": 16}),
    "whisper_encoder": partial(from_transformers, "Whisper", _spectrum, ("input_features",), (3000,), {},
                               {"d_model": 12, "encoder_layers": 1, "encoder_attention_heads": 1, "decoder_layers": 0,
                                "encoder_ffn_dim": 16}, part="encoder"),
    "segformer": partial(from_transformers, "Segformer", images, ("pixel_values",), (256, 160, 192), {},
                         {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "decoder_hidden_size": 8},
                         "ForSemanticSegmentation"),
    "hf_resnet": partial(from_transformers, "ResNet", images, ("pixel_values",), (224, 97, 130), {},
                         {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}, "ForImageClassification"),
}  # fmt: skip

_CLASSIFIERS = (
    "resnet18 resnet50 mobilenet_v2 mobilenet_v3_large efficientnet_b0 convnext_tiny densenet121 squeezenet1_1 "
    "shufflenet_v2_x1_0 regnet_y_400mf mnasnet1_0"
)
ARCHITECTURES = {
    **{name: partial(from_torchvision, name) for name in _CLASSIFIERS.split()},
    "googlenet": partial(from_torchvision, "googlenet", aux_logits=False, init_weights=False),
    "swin_t": partial(from_torchvision, "swin_t", (224,)),
    "vit_b_32": partial(from_torchvision, "vit_b_32", (224,)),
    "lraspp": partial(from_torchvision, "lraspp_mobilenet_v3_large", **_SEGMENTER),
    "deeplabv3": partial(from_torchvision, "deeplabv3_mobilenet_v3_large", **_SEGMENTER),
    "deit_tiny": partial(from_timm, "deit_tiny_patch16_224", (224,)),
    "mixer_s32": partial(from_timm, "mixer_s32_224", (224,)),
    "ghostnet": partial(from_timm, "ghostnet_100"),
    "tf_efficientnet_lite0": partial(from_timm, "tf_efficientnet_lite0", (224,)),
    **TRANSFORMERS,
}


def relative_error(result, expected):
    assert result.shape == expected.shape
    return ((torch.as_tensor(result) - expected).abs().max() / expected.abs().max()).item()
