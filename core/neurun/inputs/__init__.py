"""From files to a model's inputs: NumPy arrays, pictures and sound, told apart by their contents."""

from neurun.inputs.labels import read_labels
from neurun.inputs.metadata import Metadata, read_metadata
from neurun.inputs.preprocessing import Preprocessing
from neurun.inputs.reading import read_inputs, read_runs

__all__ = ["Metadata", "Preprocessing", "read_inputs", "read_labels", "read_metadata", "read_runs"]
