import json
from pathlib import Path

import pydicom.examples
import pytest

import heartglass as hg

ECG_PATH = pydicom.examples.get_path("waveform")
FOREIGN_CONTENT = {
    ".csv": "file,age\na.dcm,50\n",
    ".json": '{"format_version": 1, "weights_sha256": "0"}',
    ".html": "<!doctype html><title>Notes</title>",
    ".pdf": "%PDF-1.4 a tracing",
    ".png": "a scan",
}


@pytest.mark.parametrize(
    ("arguments", "suffix"),
    [
        *((["interpret"], suffix) for suffix in (".csv", ".html", ".pdf")),
        *((["measure"], suffix) for suffix in (".csv", ".json")),
        (["predict"], ".csv"),
        (["predict", ECG_PATH, "--workers", 1], ".csv"),
        (["explain"], ".png"),
    ],
)
def test_file_of_another_kind_is_not_replaced(command, tmp_path, arguments, suffix):
    (path := tmp_path / f"existing{suffix}").write_text(FOREIGN_CONTENT[suffix])
    assert command(*arguments, ECG_PATH, "-o", path)[0] == 2
    assert path.read_text() == FOREIGN_CONTENT[suffix]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_earlier_output_is_replaced(command, tmp_path, name):
    assert [command("measure", ECG_PATH, "-o", tmp_path / name)[0] for _ in range(2)] == [0, 0]


def test_json_suffix_gives_json(command, tmp_path):
    _, stdout, _ = command("interpret", ECG_PATH, "-o", tmp_path / "a.json", "--json")
    assert json.loads((tmp_path / "a.json").read_text()) == json.loads(stdout)


def test_trailing_separator_gives_directory(command, tmp_path):
    assert command("measure", ECG_PATH, "-o", f"{tmp_path}/new.v2/")[0] == 0
    assert [path.name for path in (tmp_path / "new.v2").iterdir()] == [f"{Path(ECG_PATH).stem}.csv"]


def test_run_batch_accepts_path_generator(tmp_path):
    paths = Path(ECG_PATH).parent.glob(Path(ECG_PATH).name)
    assert hg.run_batch("measure", paths, tmp_path / "a.csv", workers=1).ok == 1
