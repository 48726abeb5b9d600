import os

import pytest

import heartglass as hg
from heartglass.files import write_atomically


def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("old")

    def raise_enospc(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_enospc)
    with pytest.raises(hg.HeartglassError, match="No space left"):
        write_atomically(path, "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


def test_write_preserves_file_mode(tmp_path):
    path = tmp_path / "report.html"
    path.touch(0o600)
    write_atomically(path, "new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, "new")
