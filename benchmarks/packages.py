"""Time the programs of tests/packages whole, on pullback and on PyTorch. `make bench-packages` runs this.

PyTorch runs with MKL at full speed; see fair.py.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fair

TESTS = Path(__file__).resolve().parents[1] / "tests" / "packages"
PROGRAMS = {path.stem.removeprefix("use_"): path for path in sorted((TESTS / "programs").glob("use_*.py"))}


def processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed(program: Path, *runner: str) -> dict[str, float]:
    """Seconds by the clock and of the processor, for the whole process and for its work after the imports."""
    path = os.pathsep.join(filter(None, [str(TESTS / "startup"), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, *runner, program, "--full"], fair.environment() | {"PYTHONPATH": path}
        wall, cpu = time.perf_counter(), processor_seconds()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        wall, cpu = time.perf_counter() - wall, processor_seconds() - cpu
    if done.returncode:
        sys.exit(done.stderr)
    work = json.loads(done.stdout.splitlines()[-1])["work"]
    return {"wall": wall, "cpu": cpu, "work wall": work["wall"], "work cpu": work["cpu"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(PROGRAMS)}")
    names = parser.parse_args().names or PROGRAMS
    if unknown := set(names) - PROGRAMS.keys():
        parser.error(f"there is no program for {', '.join(sorted(unknown))}")
    print("Seconds on PyTorch / on pullback = speed-up")
    for name in names:
        theirs, ours = timed(PROGRAMS[name]), timed(PROGRAMS[name], "-m", "pullback", "run")
        cells = [f"{kind} {theirs[kind]:5.1f} /{ours[kind]:5.1f} = {theirs[kind] / ours[kind]:4.2f}" for kind in theirs]
        print(f"{name:<27}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
