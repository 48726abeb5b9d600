"""Time every public function and every command, on a small and a large input."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import heartglass as hg
from benchmarks.speed.processes import ResourceUsage
from benchmarks.speed.timing import measure_once
from benchmarks.speed.workloads import Workloads
from heartglass.cli import app

HEADER = ("Work", "Small input", "Cost", "Large input", "Cost")
_REPEAT_BELOW_S = 0.8  # Faster calls are repeated, as the first may be mostly imports.


def _measure_cost(function: Callable[[], object]) -> str:
    returned = []
    try:
        seconds = measure_once(lambda: returned.append(function()))
    except Exception as error:  # One failure must not lose the remaining rows.
        return f"FAILED: {error!r:.200}"
    if isinstance(usage := returned[0], ResourceUsage):
        return f"{usage.cpu_s:.2f} s, {usage.megabytes:.0f} MB"
    if seconds < _REPEAT_BELOW_S and returned[0] is not Workloads.NOT_REPEATABLE:
        seconds = min(seconds, measure_once(function))
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"


def measure_public_api(pattern: str) -> Iterator[list[str]]:
    """Yield the rows whose names match `pattern`, then one for public names that have no row."""
    missing = {f"hg.{name}" for name in hg.__all__ if name != "HeartglassError"}
    missing |= {f"heartglass {x.name or x.callback.__name__}" for x in app.registered_commands}
    with tempfile.TemporaryDirectory() as directory:
        for case in Workloads(Path(directory)):
            missing -= set(re.findall(r"(?:hg\.|heartglass )\w+", case.name))
            if re.search(pattern, case.name):
                costs = (
                    (k, _measure_cost(partial(case.function, x))) for k, x in case.inputs.items()
                )
                yield [case.name, *itertools.chain(*costs), "", ""][:5]
    if missing:
        yield [f"NOT TIMED: {', '.join(sorted(missing))}", "", "", "", ""]
