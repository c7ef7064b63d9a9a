"""Damage to a model: to the bytes of its file, or to the fields of its parsed form, which gets past the parser."""

import copy
import math
import struct
from collections import defaultdict
from collections.abc import MutableSequence
from dataclasses import dataclass
from typing import Any

import numpy as np

INTEGERS = [0, 1, 2, 3, 4, 5, 7, 8, 16, 17, 127, 128, 255, 256, 1000, 65535, 65536, 2**24, 2**30, 2**31 - 1]
INTEGERS += [-1, -1, -2, -5, -128, -129, -(2**31), 2**32 - 1, 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e-9, 1e9, 1e30, 3.4e38, math.inf, -math.inf, math.nan]
TEXTS = ["", "x", "../x", '"\n[red]{0}%s\\', "é" * 300]


def mutate_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4, 16])):
        at, length = random.randrange(len(data)), random.randint(1, 16)
        word = at & ~3
        match random.randrange(12):
            case 0:
                del data[max(at, 1) :]
            case 1:
                data[at : at + 1] = random.randbytes(length)
            case 2:
                source = random.randrange(len(data))
                data[at : at + length] = data[source : source + length]
            case 3 | 4 | 5:
                data[word : word + 4] = struct.pack("<I", random.choice(INTEGERS) % 2**32)
            case 6 | 7 | 8:
                data[at] ^= 1 << random.randrange(8)
            case _:
                data[at] = (data[at] + random.choice([-4, -1, 1, 4, 128])) % 256
    return bytes(data)


@dataclass
class Slot:
    """A place in a tree of objects, protobuf messages, dictionaries and lists."""

    owner: Any
    key: Any

    def get(self):
        return self.owner[self.key] if hasattr(self.owner, "__getitem__") else getattr(self.owner, self.key)

    def set(self, value):
        if hasattr(self.owner, "__getitem__"):
            self.owner[self.key] = value
        else:
            setattr(self.owner, self.key, value)


def fields(node):
    if isinstance(node, dict):
        return list(node)
    if hasattr(node, "ListFields"):
        return [field.name for field, _ in node.ListFields()]
    return list(getattr(node, "__dict__", ()))


def collect(node, slots, path=""):
    """Slots by the name of their field, so that a rare field is chosen as often as a common one."""
    for key in fields(node):
        slot, name = Slot(node, key), f"{path}.{key}"
        value = slot.get()
        if isinstance(value, MutableSequence):
            slots[name].append(slot)
            if len(value) and isinstance(value[0], list):
                slots[f"{name}.row"] += [Slot(value, row) for row in range(len(value))]
            for item in value if len(value) and fields(value[0]) else ():
                collect(item, slots, name)
        elif fields(value):
            collect(value, slots, name)
        elif value is not None:
            slots[name].append(slot)
    return slots


def mutate_fields(tree, random, skipped=()):
    """In place. A value that the field's type cannot hold raises ValueError, TypeError or OverflowError."""
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        slots = collect(tree, defaultdict(list))
        alike = slots[random.choice([name for name in slots if name.rpartition(".")[2] not in skipped])]
        slot = random.choice(alike)
        if isinstance(slot.get(), MutableSequence):
            mutate_sequence(slot.get(), random)
        elif random.random() < 0.2:
            slot.set(copy.copy(random.choice(alike).get()))
        else:
            slot.set(changed(slot.get(), random))


def refitted(values, shape, random, width=1):
    """Mostly, data is made to fill a changed shape: otherwise one check of sizes would refuse every such mutation."""
    size = math.prod(shape) * width
    return np.resize(values, size) if 0 < size < 65536 and random.random() < 0.9 else values


def mutate_sequence(items, random):
    if not len(items):
        items.append(random.choice(INTEGERS))
        return
    at, other = random.randrange(len(items)), copy.deepcopy(random.choice(items))
    match random.randrange(4 if fields(other) else 10):
        case 0:
            del items[at]
        case 1:
            del items[at:]
        case 2:
            items.insert(at, other)
        case 3:
            del items[at]
            items.insert(random.randint(0, len(items)), other)
        case _:
            items[at] = changed(items[at], random)


def changed(value, random):
    match value:
        case bool():
            return not value
        case int():
            nearby = [value + 1, value - 1, 2 * value, -value, random.randrange(8), random.randrange(200)]
            return random.choice(nearby if random.random() < 0.6 else INTEGERS)
        case float():
            return random.choice(FLOATS)
        case str():
            return random.choice(TEXTS)
        case bytes():
            return changed_data(value, random)
        case np.ndarray() if value.dtype == np.uint8:
            return np.frombuffer(changed_data(value.tobytes(), random), np.uint8)
    items = value.tolist() if isinstance(value, np.ndarray) else list(value)
    mutate_sequence(items, random)
    return np.array(items, value.dtype) if isinstance(value, np.ndarray) else items


def changed_data(data, random):
    """Small constants are mostly shapes, axes and indices."""
    if not data or len(data) % 4 or random.random() < 0.3:
        return mutate_bytes(data or b"\0", random)
    words = np.frombuffer(data, np.int32 if len(data) % 8 else random.choice([np.int32, np.int64])).copy()
    at = random.randrange(len(words))
    words[at] = changed(int(words[at]), random)
    return words.tobytes()
