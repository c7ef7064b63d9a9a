"""What a model states about itself: how its inputs are prepared, and what its classes are called."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from neurun.errors import InputError, ModelError
from neurun.hub import HubFile, is_address
from neurun.inputs.hub_configs import read_configs
from neurun.inputs.preprocessing import ANY_TENSOR, Preprocessing
from neurun.loading import loader_for, read_model
from neurun.model_file import ModelFile
from neurun.registry import Registry, installed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Metadata:
    """`inputs` and `labels` are by tensor name; "*" stands for any tensor, where the source names none.

    `detector_classes` is the number of classes that a detector tells apart, without the background.
    """

    inputs: Mapping[str, Preprocessing] = field(default_factory=dict)
    labels: Mapping[str, list[str]] = field(default_factory=dict)
    detector_classes: int | None = None

    def preprocessing_for(self, input_name: str) -> Preprocessing:
        return self.inputs.get(input_name) or self.inputs.get(ANY_TENSOR) or Preprocessing()

    def labels_for(self, output_name: str) -> list[str] | None:
        return self.labels.get(output_name) or self.labels.get(ANY_TENSOR)


def read_metadata(
    model: str | os.PathLike[str] | bytes, *, signature: str | None = None, registry: Registry | None = None
) -> Metadata:
    """From the model's file, and for an `hf://` address also from its repository's configuration.

    The model may still be of use if a part of this is damaged, so that part is logged and counts as not stated.
    """
    file = ModelFile(*read_model(model), signature)
    loader = loader_for(file, list((registry or installed()).loaders.values()))
    stated: Mapping[str, Any] = {}
    try:
        stated = loader.metadata(file) if hasattr(loader, "metadata") else {}
    except ModelError as error:
        log.warning("the model's metadata is left out: %s", error)
    inputs, labels = dict(stated.get("inputs", {})), dict(stated.get("labels", {}))
    if isinstance(model, str) and is_address(model):
        expectations, names = read_configs(HubFile(model))
        inputs |= {ANY_TENSOR: expectations} if expectations else {}
        labels |= {ANY_TENSOR: names} if names else {}
    return Metadata(_checked(inputs), labels, stated.get("detector_classes"))


def _checked(inputs: Mapping[str, Mapping[str, Any]]) -> dict[str, Preprocessing]:
    checked = {}
    for name, settings in inputs.items():
        try:
            checked[name] = Preprocessing(**settings)
        except InputError as error:
            log.warning("what the model states for input %r is left out: %s", name, error.cause)
    return checked
