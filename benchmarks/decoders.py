"""SmolLM2-135M in neurun and ONNX Runtime, through plain `run`: the prompt, generation, accuracy and peak memory.

    python benchmarks/decoders.py FOLDER [--threads 1 2] [--prompts 200 2000] [--only int8]

decoder_models.py makes the folder. The two runtimes take turns, and are fed the same tokens.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from decoder_models import FORMS
from timing import geometric_mean, machine, markdown_table, wait_until_idle

LAYERS, HEADS, FEATURES = 30, 3, 64
PAST = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]

Run = Callable[[dict], list[np.ndarray]]


def open_neurun(path: Path, threads: int) -> tuple[Run, list[str]]:
    import neurun

    session = neurun.Session(path, threads=threads)
    return lambda feed: list(session.run(feed).values()), [info.name for info in session.inputs]


def open_onnx_runtime(path: Path, threads: int) -> tuple[Run, list[str]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed), [info.name for info in session.get_inputs()]


RUNTIMES = {"neurun": open_neurun, "ONNX Runtime": open_onnx_runtime}


def steps(run: Run, names: list[str], tokens: np.ndarray, prompt: int) -> Iterator[tuple[float, np.ndarray]]:
    """The seconds and the last logits, less their mean, of the prompt, and then of each further token."""
    past, start = [np.zeros((1, HEADS, 0, FEATURES), np.float32)] * len(PAST), 0
    for stop in range(prompt, len(tokens) + 1):
        began = time.perf_counter()
        feed = {"input_ids": tokens[None, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
        if "position_ids" in names:
            feed["position_ids"] = np.arange(start, stop)[None]
        logits, *past = run(feed | dict(zip(PAST, past, strict=True)))
        yield time.perf_counter() - began, logits[0, -1] - logits[0, -1].mean()
        start = stop


def text_tokens(folder: Path, count: int) -> np.ndarray:
    from tokenizers import Tokenizer

    text = (Path(__file__).parents[1] / "LICENSE").read_text()
    return np.array(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(" ".join(text.split()) * 2).ids[:count])


def race(path: Path, threads: int, tokens: np.ndarray, prompt: int, rounds: int) -> dict[str, tuple]:
    """For each runtime: the seconds of the prompt, those of a token, and the logits."""
    opened = {name: start(path, threads) for name, start in RUNTIMES.items()}
    turns = {name: [] for name in opened}
    for runtime in opened.values():
        list(steps(*runtime, tokens[:10], 8))
    for _ in range(rounds):
        for name, runtime in opened.items():
            wait_until_idle()
            seconds, logits = zip(*steps(*runtime, tokens, prompt), strict=True)
            turns[name].append((seconds[0], statistics.mean(seconds[1:]), np.array(logits)))
    return {
        name: (*(statistics.median(turn[i] for turn in own) for i in (0, 1)), own[0][2]) for name, own in turns.items()
    }


def whole_job(runtime: str, path: Path, threads: int, tokens: np.ndarray, prompt: int) -> tuple[float, float]:
    """The seconds from importing to the last token, and the peak memory in MiB."""
    start = time.perf_counter()
    list(steps(*RUNTIMES[runtime](path, threads), tokens, prompt))
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--prompts", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--only", nargs="+", default=list(FORMS), choices=list(FORMS))
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", action="store_true", help="time whole jobs instead, each in a new process")
    given = parser.parse_args()
    print(machine())
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for threads, prompt in ((threads, prompt) for threads in given.threads for prompt in given.prompts):
            tokens, rows, speedups, exact = text_tokens(given.folder, prompt + given.tokens), [], [], None
            for form in given.only:
                path = given.folder / FORMS[form]
                if given.jobs:
                    jobs = [pool.apply(whole_job, (name, path, threads, tokens, prompt)) for name in RUNTIMES]
                    rows.append([form, *(f"{job[0]:.2f}" for job in jobs), *(f"{job[1]:.0f}" for job in jobs)])
                    continue
                ours, theirs = pool.apply(race, (path, threads, tokens, prompt, given.rounds)).values()
                exact = theirs[2] if form == "float" else exact
                speedups.append((theirs[0] / ours[0], theirs[1] / ours[1]))
                errors = [
                    np.linalg.norm(own[2] - exact) / np.linalg.norm(exact)
                    for own in (ours, theirs)
                    if exact is not None
                ]
                rates = (
                    f"{prompt / ours[0]:.0f}",
                    f"{speedups[-1][0]:.2f}x",
                    f"{1 / ours[1]:.0f}",
                    f"{speedups[-1][1]:.2f}x",
                )
                rows.append([form, *rates, " / ".join(f"{error:.3g}" for error in errors)])
            columns = ["s", "ONNX Runtime's", "MiB", "ONNX Runtime's"]
            if not given.jobs:
                reading, writing = (f"{geometric_mean(ratios):.2f}x" for ratios in zip(*speedups, strict=True))
                rows.append(["geometric mean", "", reading, "", writing, ""])
                columns = ["prompt, tokens/s", "speed-up", "generation, tokens/s", "speed-up", "error, ours / theirs"]
            print("\n" + markdown_table([f"threads: {threads}, prompt: {prompt}", *columns], rows), flush=True)


if __name__ == "__main__":
    main()
