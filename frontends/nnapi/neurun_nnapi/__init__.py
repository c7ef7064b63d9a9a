"""Android's Neural Networks API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neurun_nnapi.api import *  # noqa: F403
else:

    def __getattr__(name):
        # Every start of neurun imports this package for its plugin, so the API loads on first use.
        if name[0].isupper() or name in ("devices", "__all__"):
            return globals().setdefault(name, getattr(import_module("neurun_nnapi.api"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
