"""Plans as C: the tables that runtime.c includes. Code and weights go in as files of bytes."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from neurun import TensorInfo
from neurun.errors import Unsupported
from neurun.plugin import Array
from neurun_acl_neon.codegen.linker import STUB_BYTES
from neurun_acl_neon.image import Code
from neurun_acl_neon.native import records
from neurun_acl_neon.native.language import fields
from neurun_acl_neon.program_format import TASK_COUNT
from neurun_acl_neon.shipping.planning import Plan, Signature

_NATIVE = {"expand": "int64_t *", "relocate": "int64_t *", "resume": "int64_t *"}
_NATIVE |= {"run": "int64_t *, int64_t *", "serve": "int64_t *, int64_t"}


def _string(text: str) -> str:
    """Only letters and digits stand as they are, so that no name can end the string."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in data) + '"'


def _array(kind: str, items: Iterable[object]) -> str:
    """C has no empty arrays, so each ends with a 0."""
    return f"(const {kind}[]){{{''.join(f'{item}, ' for item in items)}0}}"


class Tables:
    """Writes its files into `folder`, where the compiler must then run."""

    def __init__(self, folder: Path, triple: str) -> None:
        self._folder, self._is_windows, self._is_arm = folder, "windows" in triple, triple.startswith("aarch64")
        self._symbols: dict[bytes, str] = {}
        self._assembly: list[str] = []
        self._lines: list[str] = []

    def _blob(self, data: bytes | memoryview) -> tuple[str, bool]:
        """Its symbol, which is also its file's name, and whether it is new."""
        digest, count = hashlib.sha256(data).digest(), len(self._symbols)
        symbol = self._symbols.setdefault(digest, f"blob_{count}")
        if len(self._symbols) > count:
            (self._folder / symbol).write_bytes(data)
            self._lines.append(f"extern LOCAL const char {symbol}[];")
        return symbol, len(self._symbols) > count

    def _data(self, array: Array) -> str:
        symbol, is_new = self._blob(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        if is_new:
            section = '.rdata,"dr"' if self._is_windows else ".rodata"
            self._assembly += f".section {section}", ".balign 64", f"{symbol}:", f'.incbin "{symbol}"'
        return f"(const void *){symbol}"

    def _code(self, code: Code) -> str:
        """Each stub for a function of the C library becomes a plain jump, which the system's linker fills in."""
        symbol, is_new = self._blob(code.data)
        if is_new:
            self._assembly += ".text", ".balign 4096", f"{symbol}:"
            start = 0
            for name, slot in sorted(code.imports.items(), key=lambda item: item[1]):
                name = "___chkstk_ms" if name == "__chkstk" else name
                jump = f"b {name}" if self._is_arm else f"jmp {name}" if self._is_windows else f"jmp {name}@PLT"
                self._assembly += f'.incbin "{symbol}", {start}, {slot - STUB_BYTES - start}', jump, ".balign 16"
                start = slot + 8
            self._assembly += [f'.incbin "{symbol}", {start}'] if start < len(code.data) else []
        return symbol

    def _port(self, info: TensorInfo, usual: Sequence[int] | None) -> str:
        shape, quantization = info.signature or (), info.quantization
        scale, zero = (
            (quantization.scale, quantization.zero_points[0]) if quantization and quantization.axis is None else (0, 0)
        )
        declared = _array("int64_t", (-1 if size is None else size for size in shape))
        tensor = f"{_string(info.name)}, {_string(info.dtype.name)}, {len(shape)}, {declared}, 0, 0, {scale!r}, {zero}"
        return f"{{{{{tensor}}}, {info.dtype.itemsize}, {'NULL' if usual is None else _array('int64_t', usual)}}}"

    def _signature(self, signature: Signature, states: list[str]) -> str:
        name, inputs, outputs, own, usual = signature
        ports = [self._port(info, None if usual is None else usual[i]) for i, info in enumerate(inputs)]
        ports += [self._port(info, None) for info in outputs]
        numbers = _array("int", (states.index(info.name) for info, _ in own))
        counts = f"{len(inputs)}, {len(outputs)}, {len(own)}"
        title = "NULL" if name is None else _string(name)
        return f"{{{title}, {counts}, (const struct port[]){{{', '.join(ports)}}}, {numbers}}}"

    def _fit(self, name: str, plan: Plan, outputs: int) -> None:
        places = [(f"shapes[{i}][{axis}]", n) for i, shape in enumerate(plan.pattern) for axis, n in enumerate(shape)]
        lines = [f"if ({place} != {size}) return 0;" for place, size in places if size is not None]
        lines.append(f"const wide given[] = {{{''.join(f'{place}, ' for place, size in places if size is None)}0}};")
        for variable, text in plan.sizes.steps:
            if max(map(int, re.findall(r"\d+", text)), default=0) >> 63:
                raise Unsupported("a guard on the model's sizes is too large for C")
            lines.append(f"const wide {variable} = {text};" if variable else f"if (!({text})) return 0;")
        lines += [f"registers[{register}] = given[{at}];" for register, at in plan.image.interface.arguments]
        for index, shape in enumerate(plan.sizes.shapes[:outputs]):
            lines += [f"results[{index}][{axis}] = {text};" for axis, text in enumerate(shape)]
        self._lines.append(
            f"static int {name}(const int64_t *const *shapes, int64_t *registers, int64_t (*results)[MOST_AXES]) {{"
        )
        self._lines += [*lines, "return 1;", "}"]

    def _plan(self, number: int, plan: Plan, outputs: int) -> str:
        image, interface = plan.image, plan.image.interface
        self._fit(f"fit_{number}", plan, outputs)
        limits = ("INFINITY" if limit is None or math.isinf(limit) else repr(limit) for limit in interface.loop_seconds)
        parts = [
            f"can_run_{plan.target.name}, {plan.signature}, {plan.threads}, fit_{number}",
            f"{self._data(image.program)}, {self._data(image.registers)}, {len(image.registers)}",
            f"{len(interface.kernels)}, {self._code(image.kernels)}",
            _array("uint32_t", (image.kernels.exports[name] for name in interface.kernels)),
            _array("void *const", map(self._data, image.constants)),
            _array("char *const", map(_string, interface.checked)),
            _array("double", limits),
        ]
        return f"{{{', '.join(parts)}}}"

    def write(self, signatures: Sequence[Signature], plans: Sequence[Plan]) -> None:
        targets, runtime = {plan.target.name: plan.target for plan in plans}, plans[0].image.runtime
        processor = "__aarch64__" if self._is_arm else "__x86_64__"
        self._lines += [
            f"#if !defined({processor}) || defined(_WIN32) != {int(self._is_windows)}",
            '#error "this C compiler is for another system than the library; unset CC, or name a cross-compiler in it"',
            "#endif",
        ]
        self._lines.append("#define LOCAL" + ("" if self._is_windows else ' __attribute__((visibility("hidden")))'))
        for target in targets.values():
            tests = "".join(f" && HAS_{feature}" for feature in target.features)
            self._lines.append(f"static int can_run_{target.name}(void) {{ return 1{tests}; }}")
        code = self._code(runtime)
        for name, parameters in _NATIVE.items():
            self._lines.append(f"#define native_{name} ((int64_t (*)({parameters}))({code} + {runtime.exports[name]}))")
        # Where signatures share a state, the first says how it starts.
        initial = {info.name: array for signature in reversed(signatures) for info, array in signature.states}
        tables = {
            "state STATES": [*(f"{{{self._data(array)}, {array.nbytes}}}" for array in initial.values()), "{0, 0}"],
            "signature SIGNATURES": [self._signature(signature, list(initial)) for signature in signatures],
            "plan PLANS": [
                self._plan(i, plan, len(signatures[plan.signature].outputs)) for i, plan in enumerate(plans)
            ],
        }
        self._lines += [f"static const struct {name}[] = {{{', '.join(rows)}}};" for name, rows in tables.items()]
        definitions = {
            f"{record.__name__.upper()}_{field or 'WORDS'}": position
            for record in (records.Context, records.Pool, records.Worker)
            for field, (position, _) in fields(record).items()
        } | {
            "FAULTED": records.FAULTED,
            "PAUSED": records.PAUSED,
            "TARGET_NAMES": _string(", ".join(targets)),
            "MOST_THREADS_USED": max(plan.threads for plan in plans),
            "MOST_TASKS": max(int(plan.image.program[TASK_COUNT]) for plan in plans),
            "MOST_PORTS": max(len(signature.inputs) + len(signature.outputs) for signature in signatures),
            "MOST_REGISTERS": max(len(plan.image.registers) for plan in plans) + 1,
            "MOST_KERNELS": max(len(plan.image.interface.kernels) for plan in plans) + 1,
        }
        self._lines += [f"#define {name} {value}" for name, value in definitions.items()]
        # Kernels may read a little past the end of a constant.
        self._assembly += [] if self._is_windows else [".section .rodata", ".zero 64"]
        self._lines += ["__asm__(", *(_string(f"{line}\n") for line in (*self._assembly, ".text")), ");"]
        (self._folder / "tables.c").write_text("\n".join(self._lines))
