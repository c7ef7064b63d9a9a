import pytest

from neurun_acl_neon import caches
from neurun_acl_neon.lowering import along_axes
from neurun_acl_neon.running import chaining, scheduling, sharing


@pytest.fixture
def eager_scheduling(monkeypatch):
    """Streams and threads even small tensors, as if the cache were tiny and handing over work were free."""
    monkeypatch.setattr(caches, "level_two_bytes", lambda: 6000)
    monkeypatch.setattr(sharing, "_CYCLES_TO_START", 0)
    monkeypatch.setattr(sharing, "_CYCLES_TO_MEET", 0)
    monkeypatch.setattr(sharing, "_CYCLES_PER_MOVED_BYTE", 0)
    monkeypatch.setattr(chaining, "_COST_OF_A_CALL", 0)
    monkeypatch.setattr(chaining, "_COST_OF_A_WEIGHT", 0)
    monkeypatch.setattr(along_axes, "_ROW_BY_ROW_ELEMENTS", 0)
    monkeypatch.setattr(scheduling, "_MOST_REPEATED_WORK", 2)
