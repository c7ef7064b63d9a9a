"""Names what a picture shows. Without arguments, it reads a digit with the model that neurun ships.

python examples/classify.py mobilenet_v2.tflite cat.png imagenet_labels.txt
"""

import argparse

import numpy as np

import neurun
from neurun import samples
from neurun.inputs import read_inputs, read_labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=samples.MODEL)
    parser.add_argument("picture", nargs="?", default=samples.IMAGE)
    parser.add_argument("labels", nargs="?", default=samples.LABELS, help="a text file with one class on each line")
    arguments = parser.parse_args()

    session = neurun.Session(arguments.model)
    output, labels = session.outputs[0], read_labels(arguments.labels)
    scores = session.run(read_inputs([arguments.picture], session.inputs))[output.name].ravel().astype(np.float32)
    if len(labels) != len(scores):
        parser.error(f"the model has {len(scores)} classes, but there are {len(labels)} labels")
    if output.quantization:
        scores = (scores - output.quantization.zero_point) * output.quantization.scale
    for index in np.argsort(-scores, kind="stable")[:3]:
        print(f"{scores[index]:.2f}  {labels[index]}")


if __name__ == "__main__":
    main()
