"""The results of race.py as tables and a chart."""

from collections import defaultdict
from pathlib import Path

from timing import geometric_mean, markdown_table, milliseconds, speedups

FASTER = "the faster"


def ratios(result: dict) -> dict[str, float]:
    """How many times as fast neurun is as each peer that ran, and as the faster of them."""
    found = speedups(result["seconds"]) if result["seconds"] else {}
    return found | {FASTER: min(found.values())} if found else {}


def verdict(result: dict) -> str:
    return result["outputs"] if result["right"] else f"WRONG: {result['outputs']}"


def progress_line(result: dict) -> str:
    times = [f"{name} {milliseconds(seconds)} ms" for name, seconds in result["seconds"].items()]
    against = [f"{ratio:.2f}x {name}" for name, ratio in ratios(result).items() if name != FASTER]
    failed = [f"{name} fails" for name in result["failures"]]
    return f"{result['model']} [{result['threads']}]: {', '.join([*times, *against, *failed, verdict(result)])}"


def grouped(report: dict) -> dict[tuple[str, int], list[dict]]:
    groups = defaultdict(list)
    for result in report["results"]:
        groups[result["set"], result["threads"]].append(result)
    return groups


def mean_ratio(results: list[dict], rival: str) -> float:
    return geometric_mean(found[rival] for found in map(ratios, results) if rival in found)


def title(name: str, threads: int) -> str:
    return f"{name.capitalize()} set, {threads} thread{'s' * (threads > 1)}"


def table(results: list[dict], peers: list[str]) -> str:
    runtimes, rivals = ["neurun", *peers], [*peers, FASTER] if len(peers) > 1 else peers
    rows = []
    for result in results:
        seconds, found = result["seconds"], ratios(result)
        times = [milliseconds(seconds[name]) if name in seconds else "fails" for name in runtimes]
        against = [f"{found[rival]:.2f}x" if rival in found else "" for rival in rivals]
        rows.append([result["model"], *times, *against, verdict(result)])
    means = [f"{mean_ratio(results, rival):.2f}x" for rival in rivals]
    rows.append(["geometric mean", *[""] * len(runtimes), *means, ""])
    columns = ["model", *(f"{name}, ms" for name in runtimes), *(f"vs {rival}" for rival in rivals), "outputs"]
    return markdown_table(columns, rows)


def scaling_table(report: dict) -> str:
    """A column for each thread count: neurun's time, and its speed as a multiple of the faster peer's."""
    columns: dict[int, list[dict]] = defaultdict(list)
    for result in report["results"]:
        columns[result["threads"]].append(result)

    def cell(result: dict) -> str:
        found = ratios(result)
        return f"{milliseconds(result['seconds']['neurun'])} ({found[FASTER]:.1f}x)" if found else "fails"

    rows = [[results[0]["model"], *map(cell, results)] for results in zip(*columns.values(), strict=True)]
    rows.append(["geometric mean", *(f"{mean_ratio(results, FASTER):.2f}x" for results in columns.values())])
    return markdown_table(["model", *(f"{threads} thread{'s' * (threads > 1)}" for threads in columns)], rows)


def markdown(report: dict) -> str:
    sections = [f"### {title(*key)}\n\n{table(results, report['peers'])}\n" for key, results in grouped(report).items()]
    if len({result["threads"] for result in report["results"]}) > 2:
        sections.append(f"### Scaling\n\n{scaling_table(report)}\n")
    return "\n".join([f"{report['machine']}; batch {report['batch']}.\n", *sections])


def failures(report: dict) -> list[str]:
    models = defaultdict(set)
    for result in report["results"]:
        for runtime, reason in result["failures"].items():
            models[runtime, reason].add(result["model"])
    return [f"{runtime} fails on {', '.join(sorted(names))}: {reason}" for (runtime, reason), names in models.items()]


def draw_chart(report: dict, path: Path) -> None:
    """The first set raced, with a panel per thread count. A bar is neurun's speed as a multiple of a peer's."""
    from matplotlib.figure import Figure

    groups = grouped(report)
    panels = {key: results for key, results in groups.items() if key[0] == report["results"][0]["set"]}
    ranking = sorted(next(iter(panels.values())), key=lambda result: ratios(result).get(FASTER, 0))
    models = [result["model"] for result in ranking]
    figure = Figure(figsize=(2.5 + 4 * len(panels), 1.5 + 0.3 * len(models)), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    height = 0.8 / len(report["peers"])
    for axes, (key, results) in zip(all_axes, panels.items(), strict=True):
        for slot, peer in enumerate(report["peers"]):
            ran = [result for result in results if peer in ratios(result)]
            places = [models.index(result["model"]) + 0.4 - (slot + 0.5) * height for result in ran]
            lengths = [ratios(result)[peer] - 1 for result in ran]
            label = f"{peer} (geometric mean {mean_ratio(results, peer):.2f}x)"
            axes.barh(places, lengths, height, left=1, label=label)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(models)), models, fontsize=8)
        axes.set(title=title(*key), xlabel="neurun's speed as a multiple of the peer's", axisbelow=True)
        axes.grid(axis="x", alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -1.5 / len(models) - 0.01), fontsize=8)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
