"""Names what a picture shows. Without arguments, it reads a digit with the model that neurun ships.

python examples/classify.py mobilenet_v2.tflite cat.png [imagenet_labels.txt]

A float model must state in its metadata how pixels are scaled; for another, pass a Preprocessing to read_inputs.
"""

import argparse

import numpy as np

import neurun
from neurun import samples
from neurun.inputs import read_inputs, read_labels, read_metadata


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=samples.MODEL)
    parser.add_argument("picture", nargs="?", default=samples.IMAGE)
    parser.add_argument("labels", nargs="?", help="a text file with one class on each line, if the model carries none")
    arguments = parser.parse_args()

    session, metadata = neurun.Session(arguments.model), read_metadata(arguments.model)
    output = session.outputs[0]
    file = arguments.labels or (samples.LABELS if arguments.model == samples.MODEL else None)
    labels = read_labels(file) if file else metadata.labels_for(output.name) or []
    inputs = read_inputs([arguments.picture], session.inputs, metadata=metadata)
    scores = session.run(inputs)[output.name].ravel().astype(np.float32)
    if len(labels) != len(scores):
        parser.error(f"the model has {len(scores)} classes, but there are {len(labels)} labels")
    if output.quantization:
        scores = (scores - output.quantization.zero_point) * output.quantization.scale
    for index in np.argsort(-scores, kind="stable")[:3]:
        print(f"{scores[index]:.2f}  {labels[index]}")


if __name__ == "__main__":
    main()
