"""The kernels that a graph lowers to."""

from neurun_acl_neon.lowering.partition import lower_partition
from neurun_acl_neon.targets import TARGETS


def kernels_by_cost(graph, target):
    jobs = sorted(lower_partition(graph, TARGETS[target]).jobs, key=lambda job: -job.cycles)
    return [job.calls(0, job.units)[0].kernel for job in jobs]
