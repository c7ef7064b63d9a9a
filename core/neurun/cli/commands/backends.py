"""`neurun backends`."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from neurun.cli.options import BackendOptionsOption, JsonOption, backend_options
from neurun.cli.output import print_json, print_table
from neurun.errors import BackendError
from neurun.registry import Registry, installed
from neurun.runtime.backends import open_backend
from neurun.runtime.cpus import usable_cpus


def command(option: BackendOptionsOption = None, json: JsonOption = False) -> None:
    """List the backends that load, and why any does not."""
    registry, options = installed(), backend_options(option)
    backends = [_probe(name, options.get(name, {}), registry) for name in {**registry.backends, **options}]
    if json:
        print_json({"backends": backends, "formats": list(registry.loaders), "failed_plugins": registry.failures})
        return
    rows = [(b["name"], "yes" if b["available"] else "no", b["details"]) for b in backends]
    print_table(["backend", "available", "details"], rows)
    if registry.failures:
        print()
        print_table(["plugin that failed to load", "reason"], registry.failures.items())


def _probe(name: str, options: dict[str, str], registry: Registry) -> dict[str, Any]:
    try:
        with closing(open_backend(name, options, usable_cpus(), registry)) as backend:
            return {"name": name, "available": True, "details": backend.describe()}
    except BackendError as error:
        return {"name": name, "available": False, "details": str(error)}
