"""What describes a model instead of defining it: TFLite metadata, a repository's configuration, and label files."""

import contextlib
import json
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from neurun import TensorInfo, samples
from neurun.inputs import Metadata, Preprocessing, read_inputs, read_labels, read_metadata
from neurun.inputs.hub_configs import read_configs
from neurun.inputs.labels import fit_labels
from tests.fuzz.mutations import mutate_bytes, mutate_fields
from tests.fuzz.seeds import Seed

LABEL_FILES = [
    "background\ncat\ndog",
    "0 cat\n2: dog",
    'Pets\nClass ID,mid,Class Name\n0,/m/1,cat\n1,/m/2,"dog, small"',
    "# pets\nnc: 2\nnames:\n  0: cat\n  1: &d dog\nother: [*d, {a: b}]",
    '{"id2label": {"0": "cat", "1": ["n2", "dog"]}}',
    "{'cat': 0, 'dog': 1}",
]
SCALING = {"do_normalize": True, "rescale_factor": 0.004, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
CONFIGS = [
    SCALING | {"size": {"shortest_edge": 20, "longest_edge": 30}, "crop_pct": 0.9, "resample": 3},
    SCALING | {"size": 20, "crop_size": {"height": 9, "width": 8}, "include_top": True, "id2label": {"0": "cat"}},
]


@cache
def description_seeds():
    from tests.inputs import models

    stated = {"picture": models.picture([1, 2, 3], [4]), "sound": models.sound(8000)}
    graph = models.colour_classifier()
    return [
        [
            Seed(f"metadata of a {kind}", models.with_metadata(graph, [each], "a\nb\nc"))
            for kind, each in stated.items()
        ],
        [Seed(f"labels {number}", text.encode()) for number, text in enumerate(LABEL_FILES)],
        [Seed(f"config {number}", json.dumps(config).encode()) for number, config in enumerate(CONFIGS)],
    ]


def mutate(data, random):
    """Damaged JSON seldom parses, so its fields are changed instead."""
    with contextlib.suppress(ValueError):
        fields = json.loads(data)
        mutate_fields(fields, random)
        return json.dumps(fields).encode()
    return mutate_bytes(data, random)


def run(data, seed, number, **_):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        path.write_bytes(data)
        if seed.name.startswith("labels"):
            fit_labels(read_labels(path), 2)
            return
        if seed.name.startswith("metadata"):
            metadata = read_metadata(path)
        else:
            settings, _ = read_configs(SimpleNamespace(find_nearest=lambda name: path))
            metadata = Metadata({"x": Preprocessing(**settings or {})})
        shape = (1, None, None, 3)
        read_inputs([samples.IMAGE], [TensorInfo("x", shape, shape, np.dtype("float32"), None)], metadata=metadata)
