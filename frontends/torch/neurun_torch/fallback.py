"""Telling the user what runs in PyTorch."""

import logging
from functools import cache

LOGGER = logging.getLogger("neurun")


@cache
def report(what: str) -> None:
    """Once in a process for each reason."""
    LOGGER.warning("left to PyTorch: %s", what)
