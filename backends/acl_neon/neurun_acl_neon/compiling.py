"""From a partition to an image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neurun.plugin import Graph, Value, sizes
from neurun_acl_neon.codegen.linker import link
from neurun_acl_neon.codegen.objects import ObjectFile, kernel_object, runtime_object
from neurun_acl_neon.image import Code, Image, Interface, Port
from neurun_acl_neon.lowering.partition import lower_partition
from neurun_acl_neon.preparing import prepare
from neurun_acl_neon.scheduling.program_writer import ProgramWriter
from neurun_acl_neon.scheduling.rounds import task_count, write_rounds
from neurun_acl_neon.targets import Target


def compile_image(partition: Graph, target: Target, threads: int) -> Image:
    """For any target, on any machine. The work is cut up for at most `threads`."""
    return compile_images([(partition, threads)], target)[0]


def compile_images(partitions: Sequence[tuple[Graph, int]], target: Target) -> list[Image]:
    """Each comes with its count of threads. The images share one block of kernels."""
    runtime, objects = runtime_object(target.triple), dict[str, ObjectFile]()
    images = [_without_code(partition, target, threads, objects) for partition, threads in partitions]
    linked, kernels = (
        link([file.code() for file in own], target.architecture) for own in ([runtime], objects.values())
    )
    return [image._replace(runtime=linked, kernels=kernels) for image in images]


def _without_code(partition: Graph, target: Target, threads: int, objects: dict[str, ObjectFile]) -> Image:
    """Adds the kernels' object files to `objects`."""
    with sizes.guarded_equality(False):
        lowering = lower_partition(prepare(partition, target), target)
        writer = ProgramWriter(partition.symbols or sizes.Symbols())
        write_rounds(writer, lowering.jobs, target, threads)

    def port(value: Value) -> Port:
        return Port(value.dtype.name, [writer.register(size) for size in value.shape])

    inputs, outputs = list(map(port, partition.inputs)), list(map(port, partition.outputs))
    own = [kernel_object(kernel, target) for kernel in writer.kernels]
    objects.update((file.name, file) for file in own)
    interface = Interface(
        target=target.name,
        triple=target.triple,
        inputs=inputs,
        outputs=outputs,
        arguments=writer.arguments,
        kernels=[file.name for file in own],
        checked=list(map(repr, lowering.checked)),
        jobs=[job.names for job in lowering.jobs],
        loop_seconds=lowering.loop_seconds,
        in_place=lowering.in_place,
    )
    return Image(
        interface=interface,
        runtime=Code(b"", {}, {}),
        kernels=Code(b"", {}, {}),
        program=writer.finish(
            len(lowering.labels), task_count(target, threads), threads, prefetch_bytes=target.panel_bytes
        ),
        registers=np.array(writer.registers, np.int64),
        constants=writer.constants,
    )
