"""This checkout beside another on the fixed-shape sets, to see what a change has cost.

    git worktree add ../before COMMIT && python benchmarks/versions.py ../before [--threads 1 2] [--only mobilenet]

Each version runs in a process of its own, and the two take short turns. Above 1, this checkout is the faster.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from timing import geometric_mean, machine, markdown_table, milliseconds, turn, wait_until_idle

HERE = Path(__file__).resolve().parents[1]


def serve() -> None:
    """A model, its inputs and a thread count open it. None asks for a turn."""
    import peers

    while (request := pickle.load(sys.stdin.buffer)) != "stop":
        call = peers.neurun(*request, ["acl_neon", "cpu"]) if request else call  # noqa: F821
        times = turn(call)
        wait_until_idle()
        pickle.dump(times, sys.stdout.buffer)
        sys.stdout.flush()


class Version:
    def __init__(self, checkout: Path) -> None:
        # Each checkout has entry points of its own.
        self._site = tempfile.TemporaryDirectory()
        (info := Path(self._site.name, "neurun-0.dist-info")).mkdir()
        (info / "METADATA").write_text("Name: neurun\nVersion: 0\n")
        groups = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["entry-points"]
        lines = [line for group, points in groups.items() for line in (f"[{group}]", *map(" = ".join, points.items()))]
        (info / "entry_points.txt").write_text("\n".join(lines))
        folders = [self._site.name, checkout / "core", *checkout.glob("backends/*"), *checkout.glob("frontends/*")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        command = [sys.executable, __file__, "--serve"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def send(self, request: object) -> None:
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()

    def ask(self, request: object = None) -> list[float]:
        self.send(request)
        return pickle.load(self.process.stdout)


def compare(versions: list[Version], request: tuple, seconds: float) -> list[float]:
    for version in versions:
        version.ask(request)
    samples, deadline = [[] for _ in versions], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for times, version in zip(samples, versions, strict=True):
            times += version.ask()
    return list(map(statistics.median, samples))


def main() -> None:
    from race import MODELS, SETS, random_inputs

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the models' names")
    parser.add_argument("--seconds", type=float, default=1.0, help="timing per model")
    given = parser.parse_args()
    versions = [Version(given.other.resolve()), Version(HERE)]
    print(machine())
    for threads in given.threads:
        for title, names in SETS.items():
            models = [MODELS / f"{name}.tflite" for name in names if any(part in name for part in given.only)]
            found = {m.stem: compare(versions, (m, random_inputs(m), threads), given.seconds) for m in models}
            rows = [[name, *map(milliseconds, times), f"{times[0] / times[1]:.2f}"] for name, times in found.items()]
            rows.append(["geometric mean", "", "", f"{geometric_mean(a / b for a, b in found.values()):.3f}"])
            print(
                "\n" + markdown_table([f"{title} set, threads: {threads}, ms", "other", "this", "ratio"], rows),
                flush=True,
            )
    for version in versions:
        version.send("stop")


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else main()
