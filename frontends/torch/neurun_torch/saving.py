"""An ExportedProgram takes the same way as a file, so that the two cannot differ and its sessions can be pickled."""

from __future__ import annotations

import copy
import io
import math
from unittest import mock

import torch
from torch._export.serde import serialize as serde

from neurun.errors import ModelError, Unsupported


def serialize(model: object) -> bytes | None:
    if isinstance(model, torch.nn.Module):
        raise ModelError("a torch.nn.Module has no graph yet", "pass torch.export.export(module, example_inputs)")
    if not isinstance(model, torch.export.ExportedProgram):
        return None
    # Nothing reads the examples or the nesting of the arguments, and PyTorch cannot save every class among them.
    program, file = copy.copy(model), io.BytesIO()
    program._module_call_graph, program._example_inputs = [], None
    try:
        # Export traces these two, as in "same" padding, but its serializer does not list them.
        with mock.patch.object(serde, "_SYM_OPS", serde._SYM_OPS | {math.ceil, math.floor}):
            torch.export.save(program, file)
    except Exception as error:
        raise Unsupported(f"PyTorch cannot serialize this program: {str(error).splitlines()[0]}") from error
    return file.getvalue()
