"""The `pullback explain` command."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from pullback._runner import ranks
from pullback._runner.program import Program, exit_as
from pullback.explain import picture
from pullback.explain.text import printable
from pullback.explain.watching import Watch


def _output(name: str) -> Path:
    """Checked and made absolute now: the program may run for hours, and change directory."""
    path = Path(name).absolute()
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK) or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write to '{name}'")
    rank = int(os.environ["RANK"]) if ranks.is_rank() else 0
    return path.with_stem(f"{path.stem}.rank{rank}") if rank and (path.is_file() or not path.exists()) else path


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, Program]:
    parser = argparse.ArgumentParser(
        prog="pullback explain",
        usage="%(prog)s [--json FILE] [--html FILE] [--strict] (script.py | -m module | -c code) [args]",
        description="Run a program as `pullback run` does, and report what is wrong with its gradients.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", metavar="FILE", type=_output, help="write the findings as JSON")
    parser.add_argument("--html", metavar="FILE", type=_output, help="write a report with source, graphs and plots")
    parser.add_argument("--strict", action="store_true", help="exit with status 1 if there is a problem")
    ours = 0
    while ours < len(argv) and (argv[ours] == "-h" or (argv[ours].startswith("--") and argv[ours] != "--")):
        ours += 2 if argv[ours] in ("--json", "--html") else 1
    options = parser.parse_args(argv[:ours])
    try:
        program = Program.parse(argv[ours:])
    except ValueError as error:
        parser.error(str(error))
    if program.option is None and Path(program.target).resolve() in [
        p.resolve() for p in (options.json, options.html) if p
    ]:
        parser.error(f"the report would overwrite '{program.target}'")
    return options, program


def _write_files(watch: Watch, options: argparse.Namespace, program: Program) -> tuple[list[str], bool]:
    """Returns the lines to print, and whether every file was written."""
    lines = [repr(watch)]
    try:
        if options.json:
            options.json.write_text(json.dumps(watch.as_json(), indent=2) + "\n")
        if options.html:
            watch.save_html(options.html, "pullback explain " + (program.option or program.target))
            lines.append(printable(f"The report is in {options.html}"))
            lines += [] if picture.has_graphviz() else [picture.GET_GRAPHVIZ]
    except OSError as error:
        return [*lines, f"pullback explain: error: {error}"], False
    return lines, True


def _show(lines: list[str], process: int) -> None:
    if os.getpid() == process:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # the program may have closed it
            sys.stdout.flush()
        print("", *lines, sep="\n", file=sys.__stderr__, flush=True)


def main(argv: Sequence[str]) -> int:
    options, program = _parse(argv)
    watch, process = Watch(), os.getpid()

    def on_termination(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() == process:
            watch.__exit__(KeyboardInterrupt)
            _show(_write_files(watch, options, program)[0], process)
        signal.raise_signal(number)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, on_termination)
    watch.__enter__()
    ending = program.run()
    if os.getpid() != process:
        exit_as(ending)
    if not isinstance(ending, KeyboardInterrupt):
        try:
            threading._shutdown()  # type: ignore[attr-defined]  # as Python does: the program ends with its threads
        except KeyboardInterrupt as interrupt:
            ending = interrupt
    has_succeeded = ending is None or (isinstance(ending, SystemExit) and ending.code in (None, 0))
    watch.__exit__(None if has_succeeded else BaseException)
    lines, is_written = _write_files(watch, options, program)
    atexit.register(_show, lines, process)  # after the program's traceback
    if has_succeeded and (not is_written or (options.strict and (watch.problems or watch.failure))):
        return 1
    exit_as(ending)
