"""Runs an example in one session for each backend and thread count, against ONNX Runtime and `cpu`."""

import traceback
from itertools import chain

import numpy as np

from neurun import Session
from neurun.conformance.tolerances import EXACT, Tolerance
from tests.random_graphs.building import MOST_DRIFT, onnx_runtime

BACKENDS = ("acl_neon",)


def tolerance_for(output):
    if output.step:
        return EXACT if output.exact else Tolerance(absolute=output.step)
    return Tolerance(absolute=1e-5, of_peak=5 * MOST_DRIFT)


def faults(example, backends=BACKENDS):
    """A line for each session that goes wrong. `cpu` takes the nodes that a backend declines."""
    judge = onnx_runtime(example.model)
    references = {"ONNX Runtime": [judge.run(None, inputs) for inputs in example.runs]}
    on_one_thread = []
    for backend, threads in [("cpu", 1), *((backend, threads) for backend in backends for threads in (1, 2))]:
        results = []
        try:
            with Session(example.model.SerializeToString(), list(dict.fromkeys([backend, "cpu"])), threads) as session:
                for inputs in example.runs:
                    results.append(list(session.run(inputs).values()))
        except Exception:
            yield f"{backend} on {threads} threads failed in run {len(results)}: {traceback.format_exc(-3)}"
            continue
        if mismatch := next(_mismatches(example, results, references), None):
            yield f"{backend} on {threads} threads, {mismatch}"
        elif threads > 1 and not all(map(np.array_equal, chain(*results), chain(*on_one_thread))):
            yield f"{backend} gives other bits on {threads} threads than on one"
        elif backend == "cpu":
            references["cpu"] = results
        on_one_thread = results


def _mismatches(example, results, references):
    for judge, wanted in references.items():
        for run, arrays in enumerate(zip(results, wanted, strict=True)):
            for output, *pair in zip(example.outputs, *arrays, strict=True):
                if mismatch := tolerance_for(output).mismatch(*pair):
                    yield f"run {run}, {output.name} against {judge}: {mismatch}"
