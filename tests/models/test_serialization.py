import json

import numpy as np
import onnx
import pytest

import heartglass as hg
from tests import zoo


@pytest.fixture(scope="module")
def model():
    card = {"tabular": ["male", {"name": "age", "sd": 50}], "normalise": "per-lead"}
    return zoo.wrap_network(
        zoo.build_network(zoo.WithTable), min_seconds=2, thresholds={"a": 0.3}, **card
    )


@pytest.fixture
def directory(model, tmp_path):
    return model.save(tmp_path / "model")


def rewrite_card(directory, **fields):
    card = json.loads((directory / "card.json").read_text())
    (directory / "card.json").write_text(json.dumps(card | fields))


def test_saved_model_predicts_as_before(model, directory, ecg):
    loaded, ecgs = (
        hg.load_model(directory),
        [zoo.extract_strip(ecg, 0, seconds) for seconds in (2.5, 4, 9)],
    )
    assert loaded.card == model.card
    assert sorted(path.name for path in directory.iterdir()) == ["card.json", "model.onnx"]
    np.testing.assert_allclose(loaded.predict(ecgs), model.predict(ecgs), atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "Upgrade Heartglass"),
        ({"weights_sha256": "0"}, "does not match the checksum in card.json"),
        ({"labels": ["a", "b", "c"]}, "does not match model.onnx.*3 labels"),
        ({"fs": "fast"}, r"card\.json: fs"),
    ],
)
def test_mismatched_card_raises(fields, message, directory):
    rewrite_card(directory, **fields)
    with pytest.raises(hg.HeartglassError, match=message):
        hg.load_model(directory)


@pytest.mark.parametrize("name", ["card.json", "model.onnx"])
def test_truncated_file_raises(name, directory):
    rewrite_card(directory, weights_sha256=None)
    (directory / name).write_bytes((directory / name).read_bytes()[:90])
    with pytest.raises(hg.HeartglassError, match=name):
        hg.load_model(directory)


def test_unknown_name_lists_the_bundled_models():
    with pytest.raises(hg.HeartglassError, match="twelve-lead"):
        hg.load_model("twelve")
    assert hg.load_model("twelve-lead") is hg.load_model("twelve-lead")


def test_function_cannot_be_saved(tmp_path):
    with pytest.raises(hg.HeartglassError, match="plain function"):
        zoo.wrap_network(zoo.score_with_numpy).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("escape", ["parent", "absolute", "link"])
def test_external_weights_must_be_inside_model_directory(escape, model, directory, ecg):
    path, options = directory / "model.onnx", {"location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(path), path, save_as_external_data=True, **options)
    rewrite_card(directory, weights_sha256=None)
    strip = zoo.extract_strip(ecg)
    np.testing.assert_allclose(
        hg.load_model(directory).scores(strip), model.scores(strip), atol=1e-4
    )

    outside = (directory / "weights.bin").rename(directory.parent / "weights.bin")
    (directory / "link.bin").symlink_to(outside)
    location = {"parent": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[escape]
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(hg.HeartglassError, match="outside the model's directory"):
        hg.load_model(directory)
