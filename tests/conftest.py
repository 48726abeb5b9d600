import os
import sys
from pathlib import Path

import pytest

from heartglass.cli import main


def _get_directory_or_skip(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).expanduser()


@pytest.fixture(scope="session")
def data():
    """The directory of public datasets."""
    return _get_directory_or_skip("HEARTGLASS_DATA")


@pytest.fixture(scope="session")
def formats():
    """The directory of device files."""
    return _get_directory_or_skip("HEARTGLASS_FORMATS")


@pytest.fixture(scope="session")
def cases():
    """The directory of difficult inputs, with their expected results in expected.tsv."""
    return _get_directory_or_skip("HEARTGLASS_CASES")


@pytest.fixture(scope="session")
def models():
    """The directory of published models."""
    return _get_directory_or_skip("HEARTGLASS_MODELS")


@pytest.fixture(scope="session")
def ecg():
    """The real 12-lead ECG inside the pydicom wheel: sinus rhythm, 10 s at 1000 Hz."""
    import pydicom.examples

    import heartglass as hg

    return hg.read(pydicom.examples.get_path("waveform"))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `heartglass` in this process, and gives its exit status, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["heartglass", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
