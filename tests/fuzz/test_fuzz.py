"""A quick slice of the fuzzing, and proof that the harness sees each kind of fault."""

import ctypes
from collections import Counter

import pytest

from neurun.errors import BackendError, ModelError
from tests.fuzz import harness
from tests.fuzz.formats import FORMATS, Format

COUNT = 400


@pytest.mark.parametrize("first", range(len(FORMATS)), ids=[format.name for format in FORMATS])
def test_a_damaged_model_gives_a_result_or_a_clean_error(first):
    endings = list(harness.fuzz(range(first, COUNT * len(FORMATS), len(FORMATS)), backends=None))
    faults = [str(ending) for ending in endings if ending.is_fault]
    assert not faults, "\n".join(faults)
    kinds = Counter(ending.kind for ending in endings)
    assert min(kinds["ran"], kinds["refused"]) > COUNT // 10, "the mutations are too mild or too wild to test much"


def refuse(backends):
    raise ModelError("no") from KeyError()


def fail_in_a_backend(backends):
    raise BackendError("no") from KeyError()


def spin(backends):
    while True:
        pass


def test_the_harness_tells_the_endings_apart(monkeypatch):
    runs = [
        ("crash", lambda backends: ctypes.string_at(8)),
        ("ran", lambda backends: None),
        ("refused", refuse),
        ("exception", lambda backends: 1 / 0),
        ("exception", fail_in_a_backend),
        ("hang", spin),
        ("exception", lambda backends: bytearray(2 * harness.EXTRA_ADDRESS_SPACE)),
    ]
    monkeypatch.setattr(harness, "CPU_SECONDS", 0.5)
    monkeypatch.setattr(harness, "format_of", lambda number: Format("none", list, [], None))
    monkeypatch.setattr(harness, "mutation", lambda number: ("none", runs[number][1]))
    assert [ending.kind for ending in harness.fuzz(range(len(runs)), None)] == [kind for kind, _ in runs]
