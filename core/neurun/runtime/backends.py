"""Opening backends by name, with options from the caller and from the environment."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import ValidationError

from neurun.backend import Backend, BackendOptions
from neurun.errors import BackendError, NeurunError
from neurun.registry import Registry
from neurun.runtime.messages import choose_from
from neurun.runtime.settings import Options

PREFERRED_BACKEND, FALLBACK_BACKEND = "acl_neon", "cpu"


def open_backends(
    names: Sequence[str] | None, pinned: Sequence[str], options: Options, threads: int, registry: Registry
) -> list[Backend]:
    """Without `names`, the defaults followed by any others that are `pinned`."""
    for name in (*options, *pinned):
        registry.backend(name)
    if names is None:
        names = list(dict.fromkeys([PREFERRED_BACKEND, FALLBACK_BACKEND, *pinned]))
        optional = PREFERRED_BACKEND not in (*pinned, *options) and not _variables(PREFERRED_BACKEND)
    elif missing := [name for name in pinned if name not in names]:
        raise BackendError(
            f"the placement uses {missing[0]!r}, but the backends are {', '.join(names)}", "add it to the backends"
        )
    else:
        optional = False
    backends: list[Backend] = []
    try:
        for name in names:
            try:
                backends.append(open_backend(name, options.get(name, {}), threads, registry))
            except BackendError as error:
                if not (optional and name == PREFERRED_BACKEND):
                    raise
                _warn_once(f"models run on the slow reference backend {FALLBACK_BACKEND!r}, because {error.cause}")
    except BaseException:
        close_backends(backends)
        raise
    return backends


def open_backend(name: str, options: Mapping[str, Any], threads: int, registry: Registry) -> Backend:
    kind = registry.backend(name)
    checked = _checked_options(kind, {**_variables(name), **options})
    try:
        return kind(checked, threads)
    except Exception as error:  # A third party's constructor may raise anything.
        reason = error if isinstance(error, NeurunError) else NeurunError(f"{type(error).__name__}: {error}")
        cause = f"the backend {name!r} is unavailable: {reason.cause}"
        raise BackendError(cause, reason.remedy or "choose another") from error


def close_backends(backends: Iterable[Backend]) -> None:
    for backend in backends:
        backend.close()


def _variables(backend: str) -> dict[str, str]:
    prefix = f"NEURUN_{backend.upper().replace('-', '_')}_"
    names = [name for name in os.environ if name.startswith(prefix) and os.environ[name]]
    return {name.removeprefix(prefix).lower(): os.environ[name] for name in names}


def _checked_options(kind: type[Backend], options: Mapping[str, Any]) -> BackendOptions:
    known = kind.Options.model_fields
    for option in options:
        if option not in known:
            remedy = choose_from(option, known) if known else "it takes none"
            raise BackendError(f"the backend {kind.name!r} has no option {option!r}", remedy)
    try:
        return kind.Options(**options)
    except ValidationError as error:
        fault = error.errors()[0]
        option = ".".join(map(str, fault["loc"]))
        raise BackendError(f"the backend {kind.name!r} refuses {option}={fault['input']!r}", fault["msg"]) from None


@cache
def _warn_once(message: str) -> None:
    import logging

    logging.getLogger("neurun").warning(message)
