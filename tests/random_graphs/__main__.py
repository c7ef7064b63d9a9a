"""Judges seeded random graphs: `python -m tests.random_graphs --count 1000`."""

import argparse
import faulthandler
import sys

import onnx

from tests.random_graphs.generating import generate
from tests.random_graphs.judging import BACKENDS, faults


def replay(seed, backends, save):
    """Shows the fewest first steps of a graph that go wrong, or all of them."""
    for count in range(1, len(generate(seed).steps) + 1):
        example = generate(seed, count)
        if found := list(faults(example, backends)):
            break
    print(onnx.printer.to_text(_without_weights(example.model)), "steps: " + ", ".join(example.steps), sep="\n")
    for run, inputs in enumerate(example.runs):
        print(f"run {run}:", {name: array.shape or array.item() for name, array in inputs.items()})
    print(*found or ["no fault"], sep="\n")
    if save:
        onnx.save(example.model, save)
    return bool(found)


def _without_weights(model):
    model = onnx.load_from_string(model.SerializeToString())
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 64:
            tensor.ClearField("raw_data")
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--backends", type=lambda names: names.split(","), default=BACKENDS, help="as A,B")
    parser.add_argument("--replay", type=int, metavar="SEED", help="show one graph, up to the step that goes wrong")
    parser.add_argument("--save", metavar="FILE", help="where --replay writes that model")
    arguments = parser.parse_args()
    faulthandler.enable()
    if arguments.replay is not None:
        return replay(arguments.replay, arguments.backends, arguments.save)
    failed = []
    for seed in range(arguments.first, arguments.first + arguments.count):
        # After a crash, the last of these names its seed.
        print(seed, end="\r", file=sys.stderr, flush=True)
        if found := next(faults(generate(seed), arguments.backends), None):
            print(f"seed {seed}: {found}", flush=True)
            failed.append(seed)
    print(f"{len(failed)} of {arguments.count} graphs went wrong", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
