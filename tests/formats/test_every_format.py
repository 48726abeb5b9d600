import logging
import tracemalloc

import numpy as np
import pytest

import heartglass as hg
from heartglass.formats import detect_format_name, read_identifiers
from heartglass.formats.registry import open_stream
from tests.formats import writers
from tests.formats.writers import IDENTIFYING_STRINGS, MILLIVOLTS, WRITERS

WITHOUT_DEMOGRAPHICS = ("a.csv", "a.xlsx", "kardia.json", "a.atc", "a.mwf")
# These files do not declare their length, so truncation cannot be detected.
WITHOUT_LENGTH_FIELD = ("a.csv", "watch.csv", "r.hea")


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    return writers.write_example(tmp_path, request.param)


def test_signal_age_and_sex_round_trip(path):
    ecg = hg.read(path)
    assert detect_format_name(path) == WRITERS[path.name][0]
    leads = 1 if path.name == "watch.csv" else 2
    assert (ecg.leads, ecg.fs) == (("I", "II")[:leads], 500)
    np.testing.assert_allclose(ecg.signal, MILLIVOLTS[:leads], atol=1e-6)
    if path.name not in WITHOUT_DEMOGRAPHICS:
        assert (ecg.age, ecg.sex) == (58, "female" if leads == 2 else None)
    assert np.array_equal(hg.read(f"{path}#t=0.3,1.1").signal, ecg.signal[:, 150:550])
    assert np.array_equal(open_stream(path).crop(1.9, 5).signal, ecg.signal[:, 950:])


@pytest.mark.parametrize(
    "name",
    ["muse.xml", "cardiosoft.xml", "mortara.xml", "fhir.json", "a.ecg", "a.edf", "a.dcm", "a.scp"],
)
def test_name_is_read_only_on_request(tmp_path, name):
    identifiers = read_identifiers(path := writers.write_example(tmp_path, name))
    assert writers.PATIENT_NAME in identifiers.name
    assert writers.PATIENT_NAME not in repr(identifiers) + repr(vars(hg.read(path)))


@pytest.mark.parametrize("name", ["muse.xml", "cardiosoft.xml", "mortara.xml", "fhir.json"])
def test_recorded_at_is_the_time_of_the_first_sample(tmp_path, name):
    ecg = hg.read(f"{writers.write_example(tmp_path, name)}#t=1,2")
    assert f"{ecg.recorded_at:%F %T}" == "2020-03-01 10:00:01"


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in WITHOUT_LENGTH_FIELD])
def test_truncated_file_is_rejected(tmp_path, name):
    original = (path := writers.write_example(tmp_path, name)).read_bytes()
    for fraction in (0, 0.01, 0.5, 0.75, 0.99):
        path.write_bytes(original[: int(len(original) * fraction)])
        with pytest.raises(hg.HeartglassError, match=name):
            hg.read(path)


def test_fuzzed_file_never_crashes_or_leaks_patient_data(path, caplog, capfd):
    caplog.set_level(logging.INFO)
    rng, original, outputs, peak = np.random.default_rng(0), path.read_bytes(), [], 0
    for run in range(30):
        path.write_bytes(writers.corrupt_bytes(original, rng))
        if run % 10 == 9:
            tracemalloc.start()
        try:
            outputs.append(repr(vars(hg.read(path)) | {"signal": None}))
        except hg.HeartglassError as error:
            assert str(error).startswith(f"{path}: ")
            outputs.append(str(error).removeprefix(f"{path}: "))
        peak = max(peak, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    all_output = " ".join([*outputs, caplog.text, *capfd.readouterr()]).lower()
    assert len(set(outputs)) > 1 and peak < 50e6
    assert not [text for text in IDENTIFYING_STRINGS if text in all_output]
