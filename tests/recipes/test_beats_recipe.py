import tomllib
from pathlib import Path

import numpy as np

import heartglass as hg
from heartglass.datasets.layouts import ptbxl
from heartglass.runtime import OnnxNetwork
from heartglass.stats.matching import match_events
from heartglass.waves import beat_classes, beat_rhythm, detector
from recipes.beats import recipe, rhythm_sequences, simulation
from recipes.datasets import mitdb


def test_beats_recipe_exports_three_networks_that_fit_together(data, tmp_path, monkeypatch):
    settings = tomllib.loads((Path(__file__).parents[2] / "recipes/beats.toml").read_text())
    for stage in ("detector", "classifier", "rhythm"):
        settings[stage]["schedule"] = {"rounds": 1, "steps": 1}
    settings["development_records"], settings["classifier"]["noisy_copies"] = [114], 0
    settings["rhythm"] |= {"strips_per_label": 3, "simulated_recordings": 3}
    table = ptbxl.read_record_table(data / "ptbxl").head(40)
    monkeypatch.setattr(ptbxl, "read_record_table", lambda directory: table)
    monkeypatch.setattr(rhythm_sequences, "_HOSPITALS", {})
    monkeypatch.setattr(mitdb, "DS1", (101, 114))
    # An untrained detector finds no beats, so the later stages get the bundled one.
    monkeypatch.setattr(recipe, "OnnxNetwork", lambda graph: detector.load_network())
    recipe.train_beats(settings, data, tmp_path)

    networks = {path.stem: OnnxNetwork(path.read_bytes()) for path in tmp_path.glob("*.onnx")}
    ecg = hg.read(table["path"].iloc[0]).select(["II", "V1"])
    signal = detector.preprocess_signal(ecg.signal, ecg.fs)
    assert networks["detector"](signal[:, None]).shape == (2, 2, 500)
    times = detector.find_peaks(signal).beats
    features = beat_classes.extract_beat_features(signal, times)
    probabilities = beat_classes.predict_class_probabilities(features, networks["beat_classes"])
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(len(times)), atol=1e-5)
    inputs = beat_rhythm.build_network_input(signal, features, times)
    logits = beat_rhythm.predict_rhythm_logits(inputs, networks["beat_rhythm"])
    assert logits.shape == (len(times), len(beat_rhythm.OUTPUTS)) and np.isfinite(logits).all()


def test_simulated_labels_are_at_the_beats_that_the_detector_finds(data):
    paths = ptbxl.read_record_table(data / "ptbxl")["path"][:3]
    patients = [simulation.extract_patient(hg.read(p).select(["II", "V1", "V5"])) for p in paths]
    for seed in range(5):
        signal, rows = simulation.RhythmSimulator(patients, np.random.default_rng(seed)).simulate()
        found = detector.find_peaks(detector.preprocess_signal(signal, detector.FS)).beats
        times = rows[rows[:, 0] < simulation.SECONDS, 0]
        assert (match_events(times, found, within=0.1) >= 0).mean() > 0.9
