"""The vector builder that kernels are written against. What differs between targets is here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from neurun.plugin import Array, sizes
from neurun_acl_neon.codegen.builder import Builder, Reg, kind_of, literal, literals, size_of, type_text
from neurun_acl_neon.targets import BFLOAT16, FLOAT16, Arithmetic, Target

# As inline assembly asks for one.
_VECTOR_REGISTER = {"x86": "v", "arm": "w"}


class Vectors(Builder):
    """Loads and stores touch exactly the elements asked for, so kernels can work in a caller's arrays."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.lanes = target, target.lanes

    def first_lanes(self, count: int, lanes: int) -> Reg:
        """A mask, for a free size from 1 to `lanes`."""
        if self.target.has_masks and lanes >= 8:
            bits = self.op("lshr", literal(-1, "i8"), self.register(64 - count))
            return self.bitcast(self.convert("trunc", bits, f"i{lanes // 8}") if lanes < 64 else bits, "b1", lanes)
        limit = self.splat(self.convert("trunc", self.register(count), "i4"), lanes)
        return self.op("icmp slt", literals(range(lanes), "i4"), limit)

    def _masked(self, count: int, lanes: int) -> Reg | None:
        if not sizes.is_fixed(count):
            return self.first_lanes(count, lanes)
        if self.target.has_masks and count & (count - 1):
            return literals([lane < count for lane in range(lanes)], "b1")
        return None

    def load(self, pointer: Reg, kind: str, offset: int = 0, count: int | None = None, lanes: int = 0) -> Reg:
        """Lanes beyond `count` are zero."""
        lanes = lanes or self.lanes
        if count is None or count == lanes:
            return self.read(pointer, kind, lanes, offset)
        if mask := self._masked(count, lanes):
            zero = literal(0, kind, lanes)
            arguments = self.offset(pointer, offset), literal(1, "i4"), mask, zero
            return self.call(f"llvm.masked.load.{zero.suffix}.p0", kind, lanes, *arguments)
        return self.shuffle(self.read(pointer, kind, count, offset), None, [min(i, count) for i in range(lanes)])

    def store(self, x: Reg, pointer: Reg, offset: int = 0, count: int | None = None) -> None:
        if count is None or count == x.lanes:
            self.write(x, pointer, offset)
        elif mask := self._masked(count, x.lanes):
            self.call_void(f"llvm.masked.store.{x.suffix}.p0", x, self.offset(pointer, offset), literal(1, "i4"), mask)
        else:
            self.write(self.shuffle(x, None, range(count)), pointer, offset)

    def broadcast(self, pointer: Reg, kind: str, offset: int = 0, lanes: int = 0) -> Reg:
        return self.splat(self.read(pointer, kind, 0, offset), lanes or self.lanes)

    def first_lane(self, x: Reg, lanes: int) -> Reg:
        """The others are arbitrary. LLVM would rather load a broadcast, for which Arm must first add up the address."""
        return self.opaque(self.value(f"insertelement {type_text(x.kind, lanes)} poison, {x}, i32 0", x.kind, lanes))

    def load_each(self, pointer: Reg, kind: str, offsets: Sequence[int], lanes: int) -> Reg:
        """Lane i from `offsets[i]`, by one load for each stretch of a vector's length."""
        size, first = size_of(kind), offsets[0]
        if len(set(offsets)) == 1:
            return self.broadcast(pointer, kind, first, lanes)
        if all(offset == first + lane * size for lane, offset in enumerate(offsets)):
            return self.load(pointer, kind, first, len(offsets), lanes)
        if not sizes.is_fixed(*offsets):
            result = literal(0, kind, lanes)
            for lane, offset in enumerate(offsets):
                element = self.read(pointer, kind, 0, offset)
                result = self.value(f"insertelement {result}, {element}, i32 {lane}", kind, lanes)
            return result
        left, result = sorted(set(offsets)), literal(0, kind, lanes)
        while left:
            start = left[0]
            near = [offset for offset in left if offset < start + lanes * size]
            left = left[len(near) :]
            if len(near) == 1:
                part = self.broadcast(pointer, kind, start, lanes)
            else:
                part = self.load(pointer, kind, start, (near[-1] - start) // size + 1, lanes)
            picks = [lanes + (at - start) // size if at in near else lane for lane, at in enumerate(offsets)]
            result = self.shuffle(result, part, [*picks, *range(len(picks), lanes)])
        return result

    def concatenate(self, parts: Sequence[Reg]) -> Reg:
        """A power of two of equal vectors."""
        while len(parts) > 1:
            parts = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def split(self, x: Reg) -> list[Reg]:
        """Into vectors of the target's lanes."""
        if x.lanes == self.lanes:
            return [x]
        return [self.shuffle(x, None, range(first, first + self.lanes)) for first in range(0, x.lanes, self.lanes)]

    def transposed(self, rows: Sequence[Reg]) -> list[Reg]:
        """Of as many vectors as they have lanes. Each round swaps the blocks off the diagonal."""
        rows, side = list(rows), len(rows)
        for distance in (1 << level for level in range(side.bit_length() - 1)):
            upper = [side + j - distance if j & distance else j for j in range(side)]
            lower = [side + j if j & distance else j + distance for j in range(side)]
            for i in range(side):
                if not i & distance:
                    x, y = rows[i], rows[i + distance]
                    rows[i], rows[i + distance] = self.shuffle(x, y, upper), self.shuffle(x, y, lower)
        return rows

    def add(self, a: Reg, b: Reg) -> Reg:
        return self.op("fadd" if a.kind[0] == "f" else "add", a, b)

    def multiply_add(self, arithmetic: Arithmetic, total: Reg, a: Reg, w: Reg) -> Reg:
        """Where the depth is above 1, each 32-bit lane of `a` and `w` holds that many factors."""
        bits, family = 32 * self.lanes, self.target.family
        if total.lanes > self.lanes and arithmetic != FLOAT16:
            parts = zip(*map(self.split, (total, a, w)), strict=True)
            return self.concatenate([self.multiply_add(arithmetic, *part) for part in parts])
        if arithmetic == BFLOAT16:
            name = "aarch64.neon.bfdot.v4f32.v8bf16" if family == "arm" else "x86.avx512bf16.dpbf16ps.512"
            return self.call(f"llvm.{name}", "f4", self.lanes, total, self.bitcast(w, "B2"), self.bitcast(a, "B2"))
        if total.kind[0] == "f":
            return self.intrinsic("fmuladd", a, w, total)
        if arithmetic.depth == 1:
            a, w = (x if x.kind == "i4" else self.convert("sext", x, "i4") for x in (a, w))
            return self.opaque(self.op("add", total, self.op("mul", a, w)))
        a, w = self.bitcast(a, arithmetic.activation), self.bitcast(w, arithmetic.weight)
        if family == "arm":
            # Only the last factor can be one lane of a register.
            return self.call("llvm.aarch64.neon.sdot.v4i32.v16i8", "i4", 4, total, w, a)
        if self.target.byte_dot:
            name = "vpdpbusd" if arithmetic.depth == 4 else "vpdpwssd"
            factors = self.bitcast(a, "i4"), self.bitcast(w, "i4")
            return self.opaque(self.call(f"llvm.x86.avx512.{name}.{bits}", "i4", self.lanes, total, *factors))
        name = "llvm.x86.avx512.pmaddw.d.512" if self.target.has_masks else "llvm.x86.avx2.pmadd.wd"
        return self.opaque(self.op("add", total, self.call(name, "i4", self.lanes, a, w)))

    def to_bfloat16(self, parts: Sequence[Reg]) -> Reg:
        """The bits of one or two vectors of float32, rounded to the nearest."""
        if self.target.family == "x86" and len(parts) == 2 and parts[0].lanes == 16:
            rounded = self.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", "B2", 32, parts[1], parts[0])
        else:
            rounded = self.convert("fptrunc", self.concatenate(parts), "B2")
        return self.bitcast(rounded, "u2")

    def opaque(self, total: Reg) -> Reg:
        """Hides how a vector was made. Left alone, LLVM regroups integer sums and spills the accumulators."""
        constraint = _VECTOR_REGISTER.get(self.target.family)
        if constraint is None:
            return total
        return self.value(f'call {total.type} asm "", "={constraint},0"({total})', total.kind, total.lanes)

    def base(self, pointer: Reg) -> Reg:
        """On Arm, loads and stores take this very pointer and a displacement.

        In a loop LLVM would choose its own, and those below it then need a subtraction each.
        """
        return self.value(f'call ptr asm "", "=r,0"({pointer})', "ptr") if self.target.family == "arm" else pointer

    def pinned(self, x: Reg) -> Reg:
        """It is computed before the loads and the pinned vectors that follow it in the text.

        LLVM's own order spills on Arm, and in long stretches of code on AVX2. Elsewhere it is left to choose.
        """
        if self.target.family == "any" or self.target.has_masks:
            return x
        if x.lanes > self.lanes and size_of(x.kind) == 4:
            return self.concatenate(list(map(self.pinned, self.split(x))))
        if x.lanes * size_of(x.kind) != self.target.vector_bytes:
            return x
        constraint = _VECTOR_REGISTER[self.target.family]
        return self.value(f'call {x.type} asm sideeffect "", "={constraint},0"({x})', x.kind, x.lanes)

    def outliving(self, total: Reg, factor: Reg) -> Reg:
        """`total`, with `factor` seeming to be needed after it.

        On AVX2, LLVM puts a float multiply-add's result in the register of a factor that nothing else reads. Totals
        then wander between registers from step to step, and end up on the stack.
        """
        if self.target.family != "x86" or self.target.has_masks or total.kind != "f4":
            return total
        return self.value(f'call {total.type} asm "", "=v,0,v"({total}, {factor})', total.kind, total.lanes)

    def starting_totals(self, load: Callable[[], Sequence[Reg]], times: int) -> list[Reg]:
        """What `load` gives, so many times over. On Arm a copy takes a multiplier's turn, and a load does not."""
        if self.target.family != "arm":
            return [*load()] * times
        return [self.pinned(x) for _ in range(times) for x in load()]

    def interleave_bytes(self, rows: Sequence[Reg]) -> Reg:
        """Byte r of lane i comes from lane i of row r, for up to four rows. Further bytes are arbitrary."""
        lanes = self.lanes
        if self.target.family == "x86" and "avx512vbmi" not in self.target.features:
            merged = literal(0, "u1", 4 * lanes)
            for index, row in enumerate(rows):
                # Each 128-bit part sees the whole row, so that the bytes need not cross parts.
                spread = self.shuffle(row, None, [i % lanes for i in range(4 * lanes)])
                control = literals([i // 4 if i % 4 == index else 128 for i in range(4 * lanes)], "u1")
                part = self._shuffle_bytes(spread, control)
                merged = self.op("or", merged, part) if index else part
            return self.bitcast(merged, "i4")
        if rows[0].lanes == 2 * lanes:
            return self._interleave_eight(rows) if self.target.family == "arm" else self._interleave_thirty_two(rows)
        if self.target.family == "arm":
            # As 32-bit words, each row loads straight into its lane.
            joined = Reg("poison", "i4", 4)
            for index, row in enumerate(rows):
                joined = self.value(f"insertelement {joined}, {self.bitcast(row, 'i4', 0)}, i32 {index}", "i4", 4)
            joined = self.bitcast(self.opaque(joined), "u1")
        else:
            joined = self.concatenate([*rows, *[Reg("poison", rows[0].kind, lanes)] * (4 - len(rows))])
        picks = [min(row, len(rows) - 1) * lanes + lane for lane in range(lanes) for row in range(4)]
        return self.bitcast(self.shuffle(joined, None, picks), "i4")

    def _interleave_eight(self, rows: Sequence[Reg]) -> Reg:
        """Rows are zipped in pairs. Then each vector is one shuffle of two registers."""

        def zipped(pair: Sequence[Reg]) -> Reg:
            if len(pair) == 1:
                return self.shuffle(pair[0], None, [*range(8), *[None] * 8])
            return self.opaque(self.shuffle(pair[0], pair[1], [i // 2 + i % 2 * 8 for i in range(16)]))

        pairs = [rows[first : first + 2] for first in range(0, len(rows), 2)]
        sources = [(16 * number + i, len(pair)) for number, pair in enumerate(pairs) for i in range(len(pair))]
        picks = [start + lane * step for lane in range(8) for start, step in (sources * 4)[:4]]
        registers = list(map(zipped, pairs))
        halves = [self.shuffle(registers[0], registers[-1], picks[first : first + 16]) for first in (0, 16)]
        return self.concatenate([self.bitcast(half, "i4") for half in halves])

    def _interleave_thirty_two(self, rows: Sequence[Reg]) -> Reg:
        """Two rows fill a register, and each vector is one shuffle of two registers."""
        if len(rows) == 1:
            return self.convert("zext", rows[0], "i4")
        padded = [*rows, *[Reg("poison", rows[0].kind, 32)] * (4 - len(rows))]
        first, second = self.concatenate(padded[:2]), self.concatenate(padded[2:] if rows[2:] else padded[:2])
        picks = [min(row, len(rows) - 1) * 32 + lane for lane in range(32) for row in range(4)]
        name, controls = "llvm.x86.avx512.vpermi2var.qi.512", (literals(picks[at : at + 64], "u1") for at in (0, 64))
        return self.concatenate([self.bitcast(self.call(name, "u1", 64, first, c, second), "i4") for c in controls])

    def round_to_int(self, x: Reg) -> Reg:
        """Half to even. On x86, NaN and whatever does not fit give the least int32."""
        if self.target.family == "arm":
            return self.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", "i4", 4, x)
        if self.target.has_masks:
            arguments = x, literal(0, "i4", 16), literal(-1, "i2"), literal(4, "i4")
            return self.call("llvm.x86.avx512.mask.cvtps2dq.512", "i4", 16, *arguments)
        if self.target.family == "x86":
            return self.call("llvm.x86.avx.cvt.ps2dq.256", "i4", 8, x)
        return self.call(f"llvm.lrint.v{x.lanes}i32.{x.suffix}", "i4", x.lanes, x)

    def round_to_bytes(self, parts: Sequence[Reg], kind: str, add: int) -> Reg:
        """As `saturate` after `round_to_int`, for four vectors of floats within the range of int16. For Arm.

        Adding 1.5 * 2**23 leaves the nearest integer in a float's low bits, in half the time of a conversion. An even
        number can come along, since it leaves ties as they are.
        """
        rounded = [self.bitcast(self.op("fadd", x, 1.5 * 2**23 + add - add % 2), "i4") for x in parts]
        halves = [self.convert("trunc", self.concatenate(rounded[first : first + 2]), "i2") for first in (0, 2)]
        low, high = (self.op("add", half, 1) if add % 2 else half for half in halves)
        return self._pack(low, high, kind)

    def saturate(self, parts: Sequence[Reg], kind: str, add: int = 0) -> Reg:
        """Two or four int32 vectors plus `add`, as one vector of 16 or 8 bits. Not for the generic target."""
        halves = [
            self._pack(a, b, "u2" if kind == "u2" else "i2") for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
        if add:
            halves = [self.intrinsic("sadd.sat", half, literal(add, "i2", half.lanes)) for half in halves]
        packed = halves[0] if len(halves) == 1 else self._pack(halves[0], halves[1], kind)
        if self.target.family == "arm":
            return packed
        # On x86, packing works within each 128 bits.
        groups = self.bitcast(packed, "i4" if len(parts) == 4 else "i8")
        order = [part + len(parts) * i for part in range(len(parts)) for i in range(self.lanes // 4)]
        return self.bitcast(self.shuffle(groups, None, order), kind)

    def _pack(self, a: Reg, b: Reg, kind: str) -> Reg:
        """Two vectors of signed integers as one of half their width, saturating."""
        if self.target.family == "arm":
            name = f"llvm.aarch64.neon.{'sqxtun' if kind[0] == 'u' else 'sqxtn'}.{Reg('', kind, a.lanes).suffix}"
            return self.concatenate([self.call(name, kind, a.lanes, x) for x in (a, b)])
        name = f"pack{'us' if kind[0] == 'u' else 'ss'}{'dw' if size_of(kind) == 2 else 'wb'}"
        return self.call(
            f"llvm.x86.avx512.{name}.512" if self.target.has_masks else f"llvm.x86.avx2.{name}", kind, 2 * a.lanes, a, b
        )

    def gather(self, pointer: Reg, indices: Reg, kind: str) -> Reg:
        lanes = indices.lanes
        addresses = self.value(f"getelementptr {type_text(kind, 0)}, {pointer}, {indices}", "ptr", lanes)
        zero = literal(0, kind, lanes)
        arguments = addresses, literal(size_of(kind), "i4"), literal(1, "b1", lanes), zero
        return self.call(f"llvm.masked.gather.{zero.suffix}.v{lanes}p0", kind, lanes, *arguments)

    def lookup(self, table: Array, indices: Reg) -> Reg:
        """`indices` are int32. Entries of narrow integer types come back as int32."""
        if table.nbytes == 256 and self.target.has_masks:
            return self._lookup_in_registers(table, indices)
        if table.dtype.kind != "f" and table.dtype.itemsize < 4:
            table = table.astype(np.int32)
        return self.gather(self.table(table), indices, kind_of(table.dtype))

    def _lookup_in_registers(self, table: Array, indices: Reg) -> Reg:
        pointer = self.table(table)
        quarters = [self.load(pointer, "i4", 64 * i) for i in range(4)]
        words = self.op("lshr", indices, 2)
        low, high = (
            self.call("llvm.x86.avx512.vpermi2var.d.512", "i4", 16, quarters[i], words, quarters[i + 1]) for i in (0, 2)
        )
        word = self.select(self.op("icmp sgt", indices, 127), high, low)
        byte = self.intrinsic("fshr", word, word, self.op("shl", indices, 3))
        if table.dtype.kind == "i":
            return self.op("ashr", self.op("shl", byte, 24), 24)
        return self.op("and", byte, 255)

    def lookup_bytes(self, table: Array, indices: Reg) -> Reg:
        """A whole vector of bytes through a table of 256 bytes. Not for the generic target."""
        entries, width = table.view(np.uint8), indices.lanes
        if self.target.family == "arm":
            pointer, result = self.table(entries), literal(0, "u1", 16)
            for start in range(0, 256, 64):
                rows = [self.load(pointer, "u1", start + 16 * i, lanes=16) for i in range(4)]
                result = self.call(
                    "llvm.aarch64.neon.tbx4.v16i8", "u1", 16, result, *rows, self.op("sub", indices, start)
                )
            return result
        upper = self.op("icmp slt", indices, 0)
        if "avx512vbmi" in self.target.features:
            rows = [self.load(self.table(entries), "u1", 64 * i, lanes=64) for i in range(4)]
            low, high = (
                self.call("llvm.x86.avx512.vpermi2var.qi.512", "u1", 64, rows[i], indices, rows[i + 1]) for i in (0, 2)
            )
            return self.select(upper, high, low)
        # A shuffle gives 0 for a negative index, so stepping the index down takes the rows up to its own.
        # Each row holds its difference from the one before.
        halves = entries.reshape(2, 8, 16)
        differences = halves ^ np.pad(halves[:, :-1], ((0, 0), (1, 0), (0, 0)))
        pointer, results = self.table(np.tile(differences, width // 16)), [literal(0, "u1", width)] * 2
        within = self.op("and", indices, 127)
        for row in range(8):
            stepped = self.op("sub", within, 16 * row)
            for half in (0, 1):
                picked = self._shuffle_bytes(self.load(pointer, "u1", (8 * half + row) * width, lanes=width), stepped)
                results[half] = self.op("xor", results[half], picked)
        return self.select(upper, results[1], results[0])

    def _shuffle_bytes(self, x: Reg, control: Reg) -> Reg:
        name = "llvm.x86.avx512.pshuf.b.512" if self.target.has_masks else "llvm.x86.avx2.pshuf.b"
        return self.call(name, "u1", x.lanes, x, control)

    def prefetch(self, pointer: Reg) -> None:
        """Into the second-level cache. Any address will do."""
        self.call_void("llvm.prefetch.p0", pointer, *(literal(flag, "i4") for flag in (0, 2, 1)))
