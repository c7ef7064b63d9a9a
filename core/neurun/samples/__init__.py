"""A small int8 convolutional model that reads handwritten digits, with a picture to try it on.

The model was trained on, and the picture is taken from, "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0), as scikit-learn distributes it.
"""

from pathlib import Path

MODEL = Path(__file__).with_name("digits.tflite")
"""Takes `image`, int8[1,8,8,1], dark ink on white; gives `scores`, int8[1,10]."""

IMAGE = Path(__file__).with_name("seven.png")
"""A seven that the model was not trained on."""

LABELS = Path(__file__).with_name("labels.txt")
"""The names of the ten classes."""
