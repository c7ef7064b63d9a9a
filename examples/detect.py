"""Draws what an SSD model finds on a photo. Written for LiteRT; only the import of Interpreter has changed.

    python examples/detect.py ssd_mobilenet_v1.tflite photo.jpg coco_labels.txt boxes.png

The model takes uint8 pixels and ends in TFLite_Detection_PostProcess, with its outputs in the order boxes, classes,
scores, count. `neurun run MODEL PHOTO --output boxes.png` does the same for any such detector, and checks the labels.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from neurun_tflite import Interpreter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("labels", type=Path, help="a text file with one class on each line")
    parser.add_argument("output", help="where to save the photo with its boxes")
    parser.add_argument("--threshold", type=float, default=0.5, help="the least score that is drawn")
    arguments = parser.parse_args()

    interpreter = Interpreter(model_path=arguments.model)
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGB")
    _, height, width, _ = image["shape"]
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))[None]
    interpreter.set_tensor(image["index"], pixels)
    interpreter.invoke()
    boxes, classes, scores, count = (interpreter.get_tensor(d["index"])[0] for d in interpreter.get_output_details())

    labels = arguments.labels.read_text(encoding="utf-8").splitlines()
    pen = ImageDraw.Draw(photo)
    for found in np.flatnonzero(scores[: int(count)] >= arguments.threshold):
        top, left, bottom, right = boxes[found].clip(0, 1) * ([photo.height, photo.width] * 2)
        caption = f"{labels[int(classes[found])]} {scores[found]:.2f}"
        pen.rectangle((left, top, right, bottom), outline="lime", width=3)
        pen.text((left + 6, top + 4), caption, fill="lime", font_size=18, stroke_width=2, stroke_fill="black")
        print(f"{caption} from ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})")
    photo.save(arguments.output)


if __name__ == "__main__":
    main()
