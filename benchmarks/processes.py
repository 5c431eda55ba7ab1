"""Measure whole processes.

Linux counts a parent's memory in its child's peak, so the measuring process loads no model.
"""

from __future__ import annotations

import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

TIME_LIMIT = 900.0
_SAMPLE_SECONDS = 0.1
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    """The first is a program of this interpreter's environment."""
    successes: Sequence[int] = (0,)
    cpu_limit: float = math.inf


@dataclass(frozen=True)
class Usage:
    cpu: float
    """User and system seconds, of the process and all that it started."""
    wall: float
    peak: float
    """Resident bytes, summed over the processes."""
    ok: bool
    output: str
    stopped: bool = False

    def __str__(self) -> str:
        if self.ok:
            return f"{self.cpu:.2f} ({self.wall:.1f})"
        return f"stopped at {self.cpu:.0f}" if self.stopped else "failed"


def measure(command: Command) -> Usage:
    program, *arguments = map(str, command.words)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = psutil.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        ended, sizes = threading.Event(), []
        watcher = threading.Thread(
            target=_watch, args=(process, command.cpu_limit, ended, sizes), daemon=True
        )
        watcher.start()
        _, status, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        ended.set()
        watcher.join()
        log.seek(0)
        output = log.read()
    cpu, peak = used.ru_utime + used.ru_stime, max([used.ru_maxrss * _MAXRSS_BYTES, *sizes])
    ok = os.waitstatus_to_exitcode(status) in command.successes and "Traceback (most" not in output
    return Usage(cpu, wall, peak, ok, output, stopped=cpu >= command.cpu_limit or wall >= TIME_LIMIT)


def side_by_side(commands: Mapping[str, Command], repeats: int) -> dict[str, Usage]:
    """The commands take turns, so that a change in the machine's load falls on all alike."""
    runs: dict[str, list[Usage]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if all(each.ok for each in runs[name]):
                runs[name].append(usage := measure(command))
                _log(command, usage)
    return {name: _typical(usages) for name, usages in runs.items()}


def _typical(runs: Sequence[Usage]) -> Usage:
    cpu, wall = statistics.median(r.cpu for r in runs), statistics.median(r.wall for r in runs)
    return replace(runs[-1], cpu=cpu, wall=wall, peak=max(r.peak for r in runs))


def _watch(process: psutil.Process, cpu_limit: float, ended: threading.Event, sizes: list[int]) -> None:
    deadline = time.monotonic() + TIME_LIMIT
    while not ended.wait(_SAMPLE_SECONDS):
        with contextlib.suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            sizes.append(sum(each.memory_info().rss for each in tree))
            if time.monotonic() > deadline or sum(sum(each.cpu_times()[:2]) for each in tree) > cpu_limit:
                for each in tree:
                    each.kill()


def _log(command: Command, usage: Usage) -> None:
    print(*command.words, "->", usage, file=sys.stderr)
    if not usage.ok:
        print(usage.output[-600:], file=sys.stderr)
