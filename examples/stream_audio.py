"""Names sounds as they arrive, with a model such as YAMNet that takes a window of a waveform.

python examples/stream_audio.py yamnet.tflite recording.wav
arecord -f S16_LE -r 16000 -t wav | python examples/stream_audio.py yamnet.tflite -
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

import neurun
from neurun.inputs import read_metadata

HOP_SECONDS = 0.25


def blocks(source: str, rate: int) -> Iterator[NDArray[np.float32]]:
    """Mono pieces at the model's rate, each as soon as it can be read."""
    with soundfile.SoundFile(sys.stdin.fileno() if source == "-" else source) as sound:
        resampler = soxr.ResampleStream(sound.samplerate, rate, num_channels=1)
        hop = round(sound.samplerate * HOP_SECONDS)
        while len(frames := sound.read(hop, dtype="float32", always_2d=True)):
            yield resampler.resample_chunk(frames.mean(axis=1), last=len(frames) < hop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a .tflite file whose metadata has its sample rate and labels")
    parser.add_argument("sound", help="a sound file, or - for a WAV stream on standard input")
    arguments = parser.parse_args()

    session, metadata = neurun.Session(arguments.model), read_metadata(arguments.model)
    rate = metadata.preprocessing_for(session.inputs[0].name).sample_rate
    labels = metadata.labels_for(session.outputs[0].name)
    if not (rate and labels):
        parser.error("the model does not state its sample rate and labels")
    window = np.zeros(np.array(session.inputs[0].shape), np.float32)
    heard = 0
    for block in blocks(arguments.sound, rate):
        window.flat = np.append(window, block)[-window.size :]
        heard += len(block)
        scores = session.run(window)[session.outputs[0].name].ravel()
        print(f"{heard / rate:7.2f} s  {scores.max():.2f}  {labels[scores.argmax()]}", flush=True)


if __name__ == "__main__":
    main()
