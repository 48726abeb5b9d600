"""Timing helpers, and the result row of a comparison."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil

BATCH_SIZES = (4, 8, 16, 32, 64)
_MAX_REPEATS, _TIME_BUDGET_S = 3, 0.8


@dataclass(frozen=True)
class ComparisonRow:
    """`setup_s` is the first call's extra time."""

    task: str
    model: str
    peer: str
    ours_s: float
    peer_s: float
    setup_s: float | None = None
    note: str = ""

    def format_cells(self) -> list[str]:
        ratio = self.peer_s / self.ours_s
        setup = "" if self.setup_s is None else f"{self.setup_s:.2f}"
        times = [f"{self.ours_s:.3g}", f"{self.peer_s:.3g}", f"{ratio:.1f}x"]
        return [self.task, self.model, self.peer, *times, setup, self.note]


COMPARISON_HEADER = (
    "Work",
    "Model",
    "Peer",
    "Ours, s",
    "Peer, s",
    "Ratio",
    "Set-up, s",
    "Note",
)


def _get_descendants_cpu_time() -> float:
    """Includes running processes, such as a server and its workers."""
    total = sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def measure_once(function: Callable[[], object]) -> float:
    """The CPU time of `function` and its subprocesses, which is less sensitive to load."""
    descendants_s, started = _get_descendants_cpu_time(), time.process_time()
    function()
    return time.process_time() - started + _get_descendants_cpu_time() - descendants_s


def measure_best(function: Callable[[], object]) -> float:
    times = [measure_once(function)]
    while len(times) < _MAX_REPEATS and sum(times) < _TIME_BUDGET_S:
        times.append(measure_once(function))
    return min(times)


def measure_setup_and_best(function: Callable[[], object]) -> tuple[float, float]:
    first, best = measure_once(function), measure_best(function)
    return max(first - best, 0), best


def find_best_batch_size(function: Callable[[int], object]) -> int:
    """The batch size at which `function`, a short sample of the job, is fastest."""
    function(BATCH_SIZES[0])
    times = {size: measure_once(partial(function, size)) for size in BATCH_SIZES}
    # The two fastest run again, so that one disturbed timing cannot handicap the peer.
    finalists = sorted(times, key=times.__getitem__)[:2]
    return min(finalists, key=lambda size: min(times[size], measure_once(partial(function, size))))


def interpolate_budgets(
    errors: Sequence[float], compute_error: Callable[[int], float], candidates: Iterable[int]
) -> list[int]:
    """The budget at which `compute_error` falls to each of `errors`, by log-log interpolation.

    `candidates` are evaluated in order only as far as needed, and bound the result.
    """
    budgets, best_errors = [], []
    for budget in candidates:
        budgets.append(budget)
        best_errors.append(min([compute_error(budget), *best_errors]))
        if best_errors[-1] <= min(errors):
            break
    logs = np.interp(-np.log(errors), -np.log(best_errors), np.log(budgets))
    return [round(budget) for budget in np.exp(logs)]


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as soon as `rows` yields it."""
    print(f"\n{format_markdown_table(header, ())}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
