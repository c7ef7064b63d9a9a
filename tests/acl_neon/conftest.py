import pytest

from neurun_acl_neon import caches
from neurun_acl_neon.running import scheduling


@pytest.fixture
def eager_scheduling(monkeypatch):
    """Streams and threads even small tensors, as if the cache were tiny and handing over work were free."""
    monkeypatch.setattr(caches, "level_two_bytes", lambda: 6000)
    monkeypatch.setattr(scheduling, "_CYCLES_PER_TASK", 1)
    monkeypatch.setattr(scheduling, "_COST_OF_A_CALL", 0)
    monkeypatch.setattr(scheduling, "_COST_OF_A_WEIGHT", 0)
    monkeypatch.setattr(scheduling, "_MOST_REPEATED_WORK", 2)
