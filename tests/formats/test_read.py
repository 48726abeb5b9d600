import os

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import INDEPENDENT, STANDARD
from tests.formats.writers import write_example


@pytest.fixture
def path(tmp_path):
    rows = [f"{i / 250},{i % 5},{i % 3}" for i in range(40)]
    (tmp_path / "a.csv").write_text("\n".join(["time,II (mV),ECG2 (mV)", *rows]))
    return tmp_path / "a.csv"


def test_eight_leads_in_any_order_are_completed_to_twelve(ecg, tmp_path):
    eight = ecg.crop(0, 1).select(INDEPENDENT[::-1])
    np.savetxt(tmp_path / "a.txt", eight.signal.T, header=" ".join(eight.leads).lower())
    twelve = hg.read(tmp_path / "a.txt", fs=1000, unit="mV")
    assert twelve.leads == STANDARD
    np.testing.assert_allclose(twelve.signal, ecg.crop(0, 1).signal, atol=0.002)


def test_fs_option_replaces_a_clock_but_not_a_stated_rate(path):
    assert hg.read(path, fs=500).fs == 500
    with pytest.raises(hg.HeartglassError, match="the file gives 500 Hz"):
        hg.read(write_example(path.parent, "a.edf"), fs=250)


def test_age_and_sex_options_keep_the_device_measurements(tmp_path):
    ecg = hg.read(write_example(tmp_path, "muse.xml"), age=12)
    assert (ecg.age, ecg.sex, ecg.device["qt"]) == (12, "female", 388)
    assert hg.read(f"{tmp_path}/muse.xml#t=0,1", sex="M").sex == "male"


def test_unit_option_overrides_file_unit(path):
    assert hg.read(path).signal.max() == 4
    assert hg.read(path, unit="uV").signal.max() == pytest.approx(0.004)


@pytest.mark.parametrize(
    ("leads", "expected"),
    [(["ii", "V5"], ("II", "V5")), ("-,V5", ("V5",)), (["II"], ("II",))],
)
def test_leads_option_names_skips_or_picks_channels(path, leads, expected):
    ecg = hg.read(path, leads=leads)
    assert ecg.leads == expected
    assert ecg.signal.max(axis=1).tolist() == [{"II": 4, "V5": 2}[lead] for lead in expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"age": 200}, "age must be"),
        ({"sex": "x"}, "sex must be"),
        ({"fs": 0}, "above 0"),
        ({"fs": "fast"}, "above 0"),
        ({"unit": "mmHg"}, "not a voltage"),
        ({"unit": "0uV"}, "not a voltage"),
        ({"leads": ["I", "V5"]}, "that the file calls II"),
        ({"leads": ["I", "II", "III"]}, "3 names"),
        ({"leads": []}, "no lead"),
    ],
)
def test_wrong_or_contradicting_option_is_rejected(path, options, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(path, **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.hea", "no such file"),
        ("", "a directory"),
        ("scan.png", "photograph"),
        ("alone.dat", "alone.hea"),
        ("x" * 300, "cannot be read"),
        ("huge.csv", "limit"),
    ],
    ids=range(6),
)
def test_non_ecg_path_is_rejected(tmp_path, name, message):
    for present in ("scan.png", "alone.dat", "huge.csv"):
        (tmp_path / present).touch()
    if name == "huge.csv":
        os.truncate(tmp_path / name, 1_001_000_000)
    with pytest.raises(hg.HeartglassError) as caught:
        hg.read(tmp_path / name)
    assert message in str(caught.value).removeprefix(f"{tmp_path / name}: ")
    assert str(caught.value).startswith(f"{tmp_path / name}: ")


def test_url_is_not_opened(path):
    with pytest.raises(hg.HeartglassError, match="only local files"):
        hg.read(path.as_uri())


@pytest.mark.parametrize(
    ("member", "message"),
    [("#2", "holds one ECG"), ("#t=0,9", "lasts 0.16 s"), ("#t=0.1,0", "lasts")],
)
def test_invalid_member_selector_is_rejected(path, member, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(f"{path}{member}")


def test_hash_in_file_name_is_not_a_member_selector(path):
    assert hg.read(path.rename(path.with_name("ecg #2.csv"))).samples == 40
