import json
import tomllib
from pathlib import Path

import numpy as np

from heartglass.runtime import OnnxNetwork
from recipes.datasets import mitdb
from recipes.normal_beat import build_normal_beat
from recipes.segmenter import multi_lead, recipe


def test_segmenter_recipe_exports_a_network(data, tmp_path, monkeypatch):
    settings = tomllib.loads((Path(__file__).parents[2] / "recipes/segmenter.toml").read_text())
    for stage in ("teacher", "student"):
        settings[stage]["schedule"] = {"rounds": 1, "steps": 1}
    # An untrained teacher finds no beats, so it labels no strip.
    settings["student"] |= {"ptbxl_records": 2, "fractions": settings["teacher"]["fractions"]}
    list_records = recipe.list_ludb_records
    monkeypatch.setattr(recipe, "list_ludb_records", lambda *args: list_records(*args)[:2])
    monkeypatch.setattr(mitdb, "DS1", mitdb.DS1[:1])
    recipe.train_segmenter(settings, data, tmp_path)
    network = OnnxNetwork((tmp_path / "segmenter.onnx").read_bytes())
    assert network(np.zeros((2, 1, 640), np.float32)).shape == (2, 3, 320)


def test_multi_lead_recipe_exports_a_network(data, tmp_path, monkeypatch):
    path = Path(__file__).parents[2] / "recipes/multi-lead-segmenter.toml"
    overrides = {"records": 3, "corrupted_records": 6, "schedule": {"rounds": 1, "steps": 1}}
    monkeypatch.setattr(multi_lead, "_DEVELOPMENT_RECORDS", 2)
    multi_lead.train_multi_lead_segmenter(
        tomllib.loads(path.read_text()) | overrides, data, tmp_path
    )
    network = OnnxNetwork((tmp_path / "multi_lead_segmenter.onnx").read_bytes())
    assert network(np.zeros((1, 8, 1008), np.float32)).shape == (1, 10, 504)


def test_normal_beat_recipe_gives_an_upright_qrs_in_lead_ii(data, tmp_path):
    build_normal_beat({"records": 12, "nearest": 4}, data, tmp_path)
    beat = json.loads((tmp_path / "normal_beat.json").read_text())
    qrs = np.array(beat["microvolts"]["qrs"][beat["leads"].index("II")])
    assert 400 < qrs.max() < 2000 and qrs.max() > -qrs.min()
