"""Write down the first 30 seconds of English speech in a sound file, with Whisper.

pip install transformers    # for its tokenizer and spectrogram only
optimum-cli export onnx --model openai/whisper-tiny --task automatic-speech-recognition-with-past FOLDER
python examples/transcribe.py FOLDER CLIP.wav
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import neurun

SAMPLE_RATE = 16000
PROMPT = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"


def transcribe(
    encoder: neurun.Session,
    decoders: Sequence[neurun.Session],
    features: np.ndarray,
    prompt: Sequence[int],
    end: int,
    most: int = 200,
) -> list[int]:
    """`decoders` are the one for the first step and the one for the others, or a merged one for all."""
    (heard,) = encoder.run({"input_features": features}).values()
    caches = [info for info in decoders[-1].inputs if info.name.startswith("past_key_values")]
    known = {info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype) for info in caches}
    known["encoder_hidden_states"], tokens = heard, list(prompt)
    for step in range(most):
        decoder, start = decoders[-1 if step else 0], len(tokens) - 1 if step else 0
        known["input_ids"], known["use_cache_branch"] = np.array([tokens[start:]]), np.array([step > 0])
        known["cache_position"] = np.arange(start, len(tokens))
        outputs = decoder.run({info.name: known[info.name] for info in decoder.inputs})
        # The keys and values of the sound are computed once. Later steps give empty ones in their place.
        kept = [name for name in outputs if ".decoder." in name or (".encoder." in name and not step)]
        known |= {name.replace("present", "past_key_values"): outputs[name] for name in kept}
        token = int(outputs["logits"][0, -1].argmax())
        if token == end:
            break
        tokens.append(token)
    return tokens[len(prompt) :]


def read_features(processor: object, clip: Path) -> np.ndarray:
    import soundfile
    import soxr

    samples, rate = soundfile.read(clip, dtype="float32", always_2d=True)
    sound = soxr.resample(samples.mean(1), rate, SAMPLE_RATE)
    return processor.feature_extractor(sound, sampling_rate=SAMPLE_RATE, return_tensors="np")["input_features"]


def main(folder: Path, clip: Path) -> None:
    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained(folder)
    encoder, decoder = (neurun.Session(folder / name) for name in ("encoder_model.onnx", "decoder_model_merged.onnx"))
    prompt, end = processor.tokenizer.convert_tokens_to_ids(PROMPT), processor.tokenizer.eos_token_id
    print(processor.decode(transcribe(encoder, [decoder], read_features(processor, clip), prompt, end)).strip())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
