"""`heartglass serve` in a subprocess, on a free loopback port."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx


@contextmanager
def spawn_server(
    data_directory: Path, *options: str
) -> Iterator[tuple[subprocess.Popen[str], httpx.Client]]:
    """Yield the process and a client, which is authenticated only at a room's first start."""
    command = [
        sys.executable,
        "-m",
        "heartglass",
        "serve",
        "--port",
        "0",
        "--data",
        str(data_directory),
    ]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            startup_output = process.stdout.readline() + process.stdout.readline()
            url = re.search(r"http://[\w.]+:\d+", startup_output)[0]
            token = re.search(r"token=(\w+)", startup_output)
            headers = {"Authorization": f"Bearer {token[1]}"} if token else {}
            with httpx.Client(
                base_url=url, headers=headers, trust_env=False, timeout=120
            ) as client:
                yield process, client
        finally:
            process.terminate()
