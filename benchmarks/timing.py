"""Timing that every benchmark shares."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

# A child counts its parent's memory in its own peak, so a small process stands between them, and reports.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
print(code, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Options:
    model: str
    repeats: int
    peers: str


def spread(seconds: Sequence[float]) -> str:
    """The median and the range."""
    median = f"{statistics.median(seconds):.3g} s"
    return f"{median} ({min(seconds):.3g} to {max(seconds):.3g})" if seconds[1:] else median


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> float:
    return statistics.median(theirs) / statistics.median(ours)


def agree(what: str, difference: float, limit: float) -> None:
    print(f"{what} differ by {difference:.1e}")
    if not difference <= limit:
        raise SystemExit(f"That is more than {limit:g}: the sides disagree, so their times mean nothing.")


def in_turns[T](sides: Mapping[str, Callable[[], T]], repeats: int) -> tuple[dict[str, list[float]], dict[str, T]]:
    """Each side's times, and its last result."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    results = {}
    for _ in range(repeats):
        for name, side in sides.items():
            started = time.perf_counter()
            results[name] = side()
            seconds[name].append(time.perf_counter() - started)
    return seconds, results


def show_times(seconds: Mapping[str, Sequence[float]]) -> None:
    for name, times in seconds.items():
        print(f"{name:16}{spread(times)}: {ratio(times, seconds['ours']):.2f}x our time", flush=True)


def run(command: Sequence[object], folder: Path | None = None, codes: Sequence[int] = (0,)) -> tuple[float, float]:
    """A command's seconds, and the peak memory of its largest process in GB."""
    words = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True)
    code, seconds, peak = map(float, done.stdout.split())
    if code not in codes:
        raise SystemExit(f"{' '.join(words[3:])} failed:\n{done.stderr[-3000:]}")
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


@contextmanager
def empty_cache() -> Iterator[Path]:
    """A scratch folder, with our cache and lmprobe's in it."""
    with tempfile.TemporaryDirectory() as scratch:
        places = {"PROBECLAIMS_CACHE": f"{scratch}/cache", "LMPROBE_CACHE_DIR": f"{scratch}/lmprobe"}
        with mock.patch.dict(os.environ, places):
            yield Path(scratch)
