"""Compare the throughput of several one-thread ranks with that of one plain process, at the same batch for each.

The step is the bert workload of workloads.py. Each rank has its own batch, and all must end with the same weights.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import zlib


def measure(steps: int) -> None:
    import numpy as np
    import torch
    import torch.distributed as dist
    import workloads

    class Stepper(torch.nn.Module):
        """The workload has no forward of its own, so the wrapper gets its whole step as one."""

        def __init__(self) -> None:
            super().__init__()
            initialise = workloads.seeded
            workloads.seeded = lambda net: self.add_module("net", net) or initialise(net)
            self.forward = workloads.bert()

    workloads.rng = np.random.default_rng(int(os.environ.get("RANK", 0)))
    model = Stepper()
    if "RANK" in os.environ:
        dist.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(model)
    times, processor_time = [], time.process_time()
    for _ in range(3 + steps):
        began = time.perf_counter()
        model().item()
        times.append(time.perf_counter() - began)
    processor_ms = 1000 * (time.process_time() - processor_time) / len(times)
    weights = zlib.crc32(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
    result = {"ms": 1000 * statistics.median(times[3:]), "processor_ms": processor_ms, "weights": weights}
    os.write(1, f"{json.dumps(result)}\n".encode())


def run(launcher: list[str], steps: int) -> dict[str, float]:
    """The result of the slowest rank."""
    command = [*launcher, sys.executable, "-m", "pullback", "run", __file__, "--measure", "--steps", str(steps)]
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    if len({result["weights"] for result in results}) != 1:
        sys.exit("the ranks have ended with different weights")
    return max(results, key=lambda result: result["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--need", type=float, default=0, help="fail if the median speed-up is below this")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.steps)
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        sys.exit("this needs mpiexec: pip install mpi4py mpich")
    ratios = []
    print(f"| One process, ms (CPU ms) | {options.ranks} ranks, ms (CPU ms) | Speed-up |\n" + "| --- " * 3 + "|")
    for _ in range(options.rounds):
        one, many = run([], options.steps), run([mpiexec, "-n", str(options.ranks)], options.steps)
        ratios.append(options.ranks * one["ms"] / many["ms"])
        cells = [f"{each['ms']:.1f} ({each['processor_ms']:.1f})" for each in (one, many)]
        print(f"| {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedian speed-up: {statistics.median(ratios):.2f}")
    if statistics.median(ratios) < options.need:
        sys.exit(f"that is below {options.need}")


if __name__ == "__main__":
    main()
