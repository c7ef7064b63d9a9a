"""whisper-tiny beside ONNX Runtime, by the loop of examples/transcribe.py: python benchmarks/whisper.py FOLDER CLIP"""

import argparse
import sys
from functools import partial
from pathlib import Path

import onnxruntime
from transformers import WhisperProcessor

import neurun
from timing import machine, markdown_table, milliseconds, race, speedups

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from transcribe import PROMPT, read_features, transcribe

DECODERS = {"split": ["decoder_model", "decoder_with_past_model"], "merged": ["decoder_model_merged"]}


class PeerSession:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(path, options)
        self._names = [info.name for info in self._session.get_outputs()]
        self.inputs = [neurun.TensorInfo(x.name, x.shape, None, "float32", None) for x in self._session.get_inputs()]

    def run(self, feed: dict) -> dict:
        return dict(zip(self._names, self._session.run(None, feed), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    processor, rows = WhisperProcessor.from_pretrained(given.folder), []
    prompt, end = processor.tokenizer.convert_tokens_to_ids(PROMPT), processor.tokenizer.eos_token_id
    for form, names in DECODERS.items():
        calls = {}
        for runtime, start in {"neurun": neurun.Session, "ONNX Runtime": PeerSession}.items():
            paths = [given.folder / f"{name}.onnx" for name in ("encoder_model", *names)]
            encoder, *decoders = (start(path, threads=given.threads) for path in paths)
            calls[runtime] = partial(transcribe, encoder, decoders, read_features(processor, given.clip), prompt, end)
        ours, theirs = (call() for call in calls.values())
        medians = race(calls)
        ratio = speedups(medians)["ONNX Runtime"]
        rows.append([form, len(ours), *map(milliseconds, medians.values()), f"{ratio:.2f}x", ours == theirs])
    print(f"{machine()}\n{processor.decode(ours)}\n")
    print(markdown_table(["decoder", "tokens", "neurun, ms", "ONNX Runtime, ms", "speed-up", "same text"], rows))


if __name__ == "__main__":
    main()
