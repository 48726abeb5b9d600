"""Benchmarks that need a subprocess: commands and peak memory."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

SCALING_HEADER = ("Ten times the work", "Small, s", "Large, s", "Growth")
# A child inherits its parent's peak RSS, so a small launcher process starts and measures it.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
output = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if output.returncode:
    sys.exit(output.stderr[-2000:])
wall_s, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(json.dumps([wall_s, used.ru_utime + used.ru_stime, megabytes, output.stdout]))
"""


class ResourceUsage(NamedTuple):
    wall_s: float
    cpu_s: float
    megabytes: float
    output: str


def run_process(*command: object, **variables: str) -> ResourceUsage:
    """Run `command` with the additional environment `variables`."""
    # Allow bytecode caching, which the installed peers have.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    return ResourceUsage(*json.loads(subprocess.check_output(launch, env=environment | variables)))


def run_cli(*arguments: object) -> ResourceUsage:
    return run_process(sys.executable, "-m", "heartglass", *arguments)


def measure_scaling() -> Iterator[list[str]]:
    usage = run_process(sys.executable, "-m", "benchmarks.speed.scaling")
    for task, small_s, large_s in json.loads(usage.output):
        yield [task, f"{small_s:.3g}", f"{large_s:.3g}", f"{large_s / small_s:.1f}x"]
    yield ["Peak memory over all of these", "", f"{usage.megabytes:.0f} MB", ""]
