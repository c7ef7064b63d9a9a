"""`neurun backends`."""

from __future__ import annotations

from typing import Any

from neurun.backend import Backend
from neurun.cli.options import BackendOptionsOption, JsonOption, backend_options
from neurun.cli.output import print_json, print_table
from neurun.registry import installed


def command(option: BackendOptionsOption = None, json: JsonOption = False) -> None:
    """List the backends that load, and why any does not."""
    registry, options = installed(), backend_options(option)
    backends = [_probe(backend, options.get(name, {})) for name, backend in registry.backends.items()]
    if json:
        print_json({"backends": backends, "formats": list(registry.loaders), "failed_plugins": registry.failures})
        return
    rows = [(b["name"], "yes" if b["available"] else "no", b["details"]) for b in backends]
    print_table(["backend", "available", "details"], rows)
    if registry.failures:
        print()
        print_table(["plugin that failed to load", "reason"], registry.failures.items())


def _probe(kind: type[Backend], options: dict[str, str]) -> dict[str, Any]:
    try:
        backend = kind(kind.Options(**options), 1)
        details = backend.describe()
        backend.close()
    except Exception as error:  # A third party's constructor may raise anything.
        return {"name": kind.name, "available": False, "details": str(error) or type(error).__name__}
    return {"name": kind.name, "available": True, "details": details}
