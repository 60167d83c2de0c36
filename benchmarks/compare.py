"""Time each training step of workloads.py on pullback and on PyTorch, and print a table of the ratios.

Each library has a process of its own. They take short turns, so that a change in the load of the machine meets both.
PyTorch runs with MKL at full speed (see fair.py), with one thread and with all, and its better time counts. pullback
runs with its defaults. The share of the peak counts the products and convolutions of a step as plain sums.
A workload whose losses or gradients differ between the two fails.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import fair
import numpy as np

SCRIPT = str(Path(__file__).with_name("workloads.py"))
PULLBACK = ("-m", "pullback", "run")


def ask(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, *PULLBACK, SCRIPT, *arguments]))


def take_turn(player: subprocess.Popen[str]) -> Any:
    time.sleep(0.03)  # lets the threads of the one before stop spinning
    assert player.stdin
    assert player.stdout
    print(file=player.stdin, flush=True)
    return json.loads(player.stdout.readline() or sys.exit(f"{player.args} failed"))


def check_agreement(name: str, ours: Any, theirs: Any, our_file: Path, their_file: Path) -> None:
    if (ours["library"], theirs["library"]) != ("pullback", "torch"):
        sys.exit(f"{name}: ran on {ours['library']} and {theirs['library']}")
    if not np.allclose(ours["losses"], theirs["losses"], rtol=2e-2 if "autocast" in name else 2e-3, atol=0):
        sys.exit(f"{name}: losses differ: {ours['losses']} against {theirs['losses']}")
    # The gradients of dcgan follow an Adam step, which amplifies rounding.
    tolerance, gradients = 5e-2 if name == "dcgan" or "autocast" in name else 1e-2, np.load(our_file)
    for key, expected in np.load(their_file).items():
        error = np.linalg.norm(gradients[key] - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            sys.exit(f"{name}: gradient {key} differs by {error:.2g} of its norm")


def compare(name: str, options: argparse.Namespace) -> tuple[float, Any, Any]:
    """The round with the median speed-up: that ratio, and the results of pullback and of PyTorch."""
    job = SCRIPT, name, "--turns", "--seconds", str(options.seconds)
    environment = fair.environment(options.stock_mkl) | (fair.AVX2 if options.avx2 else {})
    flags = ["--compiled"] * options.compiled + ["--avx2"] * options.avx2
    with contextlib.ExitStack() as stack:

        def start(*arguments: str | Path, **changes: str) -> subprocess.Popen[str]:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return stack.enter_context(
                subprocess.Popen([sys.executable, *arguments], env=environment | changes, **pipes)
            )

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = folder / "pullback.npz", folder / "torch.npz"
        players = (
            start(*PULLBACK, *job, *flags, "--gradients", files[0]),
            start(*job, "--gradients", files[1]),
            start(*job, OMP_NUM_THREADS="1"),
        )
        first = [take_turn(player) for player in players]  # not counted, since the others were still starting
        check_agreement(name, first[0], first[1], *files)
        ours, *peers = zip(*[[take_turn(player) for player in players] for _ in range(options.rounds)])
    theirs = min(peers, key=lambda results: statistics.median(result["ms"] for result in results))
    rounds = [(their["ms"] / our["ms"], our, their) for our, their in zip(ours, theirs)]
    return sorted(rounds, key=lambda result: result[0])[(options.rounds - 1) // 2]


def draw_chart(ratios: dict[str, float], file: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.8 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#3572a5"), fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("speed-up of a training step over PyTorch")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one turn, which has three steps or more")
    parser.add_argument("--compiled", action="store_true", help="give pullback's step to torch.compile")
    parser.add_argument("--avx2", action="store_true", help="hold both libraries to AVX2")
    parser.add_argument("--stock-mkl", action="store_true", help="leave MKL as it comes")
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios")
    options = parser.parse_args()
    ratios = {}
    print("| Workload | pullback ms | PyTorch ms | Speed-up | pullback MB | PyTorch MB | Share of peak |")
    print("| --- " + "| ---: " * 6 + "|")
    for name in options.names or ask():
        ratios[name], ours, theirs = compare(name, options)
        share = ask(name, "--flops") / (ours["ms"] / 1000) / fair.peak_flops()
        print(
            f"| {name} | {ours['ms']:.3g} | {theirs['ms']:.3g} | {ratios[name]:.2f} "
            f"| {ours['peak_mb']:.0f} | {theirs['peak_mb']:.0f} | {share:.0%} |",
            flush=True,
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios.values()):.2f}")
    if options.chart:
        draw_chart(ratios, options.chart)


if __name__ == "__main__":
    main()
