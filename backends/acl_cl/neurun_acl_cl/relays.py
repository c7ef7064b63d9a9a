"""Running a series of short kernels in one launch, on devices whose work-groups can wait for each other.

The host takes longer to launch a short kernel than the device takes to run it. A relay has the work-groups of all its
members. Each draws a ticket as it starts, which says what it is to do, and waits until the groups of the members
before its own are done. Those drew their tickets earlier, so they are running or finished and no wait is forever.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from neurun_acl_cl.codegen.code import Argument, Counters, Kernel
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.scheduling import Launch

# Beyond these a kernel hides its own launch, or its groups queue up for the room that waiting ones take.
_LONGEST_CYCLES = 11000
_MOST_GROUPS_PER_UNIT = 2
# Enough to hide one launch. Each member has the registers and local memory of the largest.
_MOST_MEMBERS = 4
# Ints between the two counters, so that they lie in different cache lines.
_APART = 64


def with_relays(launches: Sequence[Launch], traits: Traits) -> list[Kernel]:
    def short(launch: Launch) -> bool:
        few = launch.kernel.groups <= _MOST_GROUPS_PER_UNIT * traits.units
        return traits.relays and few and launch.cycles < _LONGEST_CYCLES

    merged = []
    for is_short, run in itertools.groupby(launches, short):
        members, count = [launch.kernel for launch in run], _MOST_MEMBERS if is_short else 1
        merged += [_relay(members[start : start + count]) for start in range(0, len(members), count)]
    return merged


def _levels(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Each kernel goes into the first level after those whose results it reads."""
    levels: list[list[Kernel]] = [[] for _ in kernels]
    ready: dict[Argument, int] = {}
    for kernel in kernels:
        level = max((ready.get(argument, 0) for argument in kernel.arguments), default=0)
        levels[level].append(kernel)
        ready |= dict.fromkeys(kernel.written, level + 1)
    return [level for level in levels if level]


def _relay(kernels: Sequence[Kernel]) -> Kernel:
    if len(kernels) == 1:
        return kernels[0]
    counters, size = Counters(_APART + 1), max(kernel.group_size for kernel in kernels)
    arguments = dict.fromkeys(argument for kernel in kernels for argument in kernel.arguments)
    names: dict[Argument, str] = {argument: f"a{i}" for i, argument in enumerate(arguments)}
    members, waits, end = "", "", 0
    for level in _levels(kernels):
        earlier = end
        for kernel in level:
            members += _member(kernel, end, names, size)
            end += kernel.groups
        waits += f"ticket < {end} ? {earlier} : "
    body = f"""\
  local int drawn;
  if (item == 0) {{
    const int ticket = drawn = atomic_inc(counters);
    await_count(counters + {_APART}, {waits}0);
  }}
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  const int ticket = drawn;
{members}\
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (item == 0 && count_up(counters + {_APART}) == {end - 1}) counters[0] = counters[{_APART}] = 0;
"""
    return Kernel(
        body,
        arguments=names | {counters: "counters"},
        written={counters, *(argument for kernel in kernels for argument in kernel.written)},
        groups=end,
        group_size=size,
        local_bytes=max(kernel.local_bytes for kernel in kernels),
    )


def _member(kernel: Kernel, first_ticket: int, names: Mapping[Argument, str], group_size: int) -> str:
    lines = [f"if (ticket >= {first_ticket} && ticket < {first_ticket + kernel.groups}) {{"]
    if kernel.group_size < group_size:
        # On these devices, a barrier does not wait for work-items that have returned.
        lines.append(f"if (item >= {kernel.group_size}) return;")
    lines.append(f"const int group = ticket - {first_ticket};")
    lines += [
        f"{kernel.pointer_type(argument)} {name} = {names[argument]};" for argument, name in kernel.arguments.items()
    ]
    return "".join(f"  {line}\n" for line in lines) + kernel.body + "  }\n"
