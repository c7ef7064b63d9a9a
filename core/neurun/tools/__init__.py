"""Seeing into a session: what runs where, how long it takes, and where two backends part."""

from neurun.runtime.schedule import Schedule
from neurun.tools.benchmarking import Latency, benchmark
from neurun.tools.comparing import Comparison, compare
from neurun.tools.drawing import save_picture, to_dot
from neurun.tools.feeding import random_inputs
from neurun.tools.inspecting import inspect
from neurun.tools.profiling import Profile, profile
from neurun.tools.scheduling import schedule

__all__ = [
    "Comparison", "Latency", "Profile", "Schedule", "benchmark", "compare", "inspect", "profile", "random_inputs",
    "save_picture", "schedule", "to_dot",
]  # fmt: skip
