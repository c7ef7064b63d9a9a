"""Damaged .circle files and nnpackages. A seed is the files of a package; one with a single model may go without."""

import json
from functools import cache

import numpy as np

from tests.fuzz.mutations import mutate_bytes, mutate_fields
from tests.fuzz.seeds import Seed

MANIFEST = "metadata/MANIFEST"
ODD_VALUES = [None, -1, 1e99, "", "0:0:0", "1:0:1", "2:0:0", "9:9:9", "..", "a\0", "\ud800", [], {}, ["0:0:0"]]


@cache
def package_seeds():
    from tests.circle.test_packages import DIAMOND, MODELS
    from tests.circle.writing import one_operator, pack, package_files

    def ones(*shapes):
        return [np.ones(shape, np.float32) for shape in shapes]

    image = (1, 2, 1, 4)
    models = {
        "INSTANCE_NORM": (image, ones(4, 4), image, "InstanceNormOptions"),
        "RMS_NORM": (image, ones(4), image, "RmsNormOptions"),
        "ROPE": (image, ones(4, 4), image, "RoPEOptions"),
        "GRU": ((2, 1, 3), ones((6, 3), 6, (6, 2), 6, 2), (1, 1, 2), "GRUOptions"),
    }
    singles = [
        Seed(name, package_files({"m.circle": pack(one_operator(name, *rest))})) for name, rest in models.items()
    ]
    return [singles, [Seed("connected", package_files(MODELS, **DIAMOND))]]


def damage_model(files, random):
    from tests.circle.writing import as_zip, circle, pack

    name = random.choice([name for name in files if name.endswith(".circle")])
    if random.random() < 0.25:
        data = mutate_bytes(files[name], random)
    else:
        model = circle.Model.ModelT.InitFromPackedBuf(files[name])
        mutate_fields(model, random, skipped={"description", "metadata", "version"})
        data = pack(model)
    return data if len(files) == 2 else as_zip(files | {name: data})


def damage_manifest(files, random):
    from tests.circle.writing import as_zip

    node = manifest = json.loads(files[MANIFEST])
    while True:
        key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or random.random() < 0.2:
            node[key] = random.choice(ODD_VALUES)
            return as_zip(files | {MANIFEST: json.dumps(manifest).encode()})
        node = node[key]


def damage_archive(files, random):
    from tests.circle.writing import as_zip

    return mutate_bytes(as_zip(files), random)
