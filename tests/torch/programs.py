"""Small exported programs, and ways to change their files."""

import io
import json
import zipfile

import torch

FREE = torch.export.Dim.AUTO


class Function(torch.nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, *inputs):
        return self.function(*inputs, **dict(self.named_buffers(recurse=False)))


def saved(module, *inputs, dynamic=None, core_aten=False):
    """The bytes of a .pt2 file. `dynamic` has the free axes of each input."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    if dynamic and isinstance(module, Function):
        dynamic = {"inputs": tuple(dynamic)}
    program, file = torch.export.export(module.eval(), inputs, dynamic_shapes=dynamic), io.BytesIO()
    torch.export.save(program.run_decompositions() if core_aten else program, file)
    return file.getvalue()


def edited(data, suffix, change):
    """With `change` applied to the JSON of the member whose name ends in `suffix`."""
    source, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name.endswith(suffix):
                change(parsed := json.loads(contents))
                contents = json.dumps(parsed)
            target.writestr(name, contents)
    return file.getvalue()


def assert_agrees(session, module, *inputs):
    results = session.run([x.clone() for x in inputs])
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*inputs))
    torch.testing.assert_close([torch.from_numpy(x) for x in results.values()], expected, rtol=1e-4, atol=1e-5)
