import copy
import logging

import numpy as np
import pydicom
import pydicom.examples
import pytest

import heartglass as hg
from heartglass.ecg.leads import STANDARD
from heartglass.formats import detect_format_name

EXAMPLE = pydicom.examples.get_path("waveform")


@pytest.fixture
def dataset():
    return pydicom.dcmread(EXAMPLE)


@pytest.fixture
def rhythm(dataset):
    return dataset.WaveformSequence[0]


@pytest.fixture
def reread(dataset, tmp_path):
    def save_and_read(**options):
        dataset.save_as(tmp_path / "ecg.dcm")
        return hg.read(tmp_path / "ecg.dcm", **options)

    return save_and_read


def get_adc_values(group):
    return np.frombuffer(group.WaveformData, "<i2").reshape(-1, 12).copy()


def test_example_matches_pydicom(dataset, ecg):
    assert (ecg.leads, ecg.fs, ecg.age, ecg.sex) == (STANDARD, 1000, 42, "female")
    np.testing.assert_allclose(ecg.signal, dataset.waveform_array(0).T / 1000, rtol=1e-6)


def test_format_is_detected_by_signature(tmp_path):
    (tmp_path / "1.2.840.77").write_bytes(EXAMPLE.read_bytes())
    assert detect_format_name(tmp_path / "1.2.840.77") == "DICOM"


def test_sensitivity_correction_baseline_and_unit_all_apply(rhythm, reread):
    lead = rhythm.ChannelDefinitionSequence[1]
    lead.ChannelSensitivity, lead.ChannelSensitivityCorrectionFactor = "0.004", "1.5"
    lead.ChannelBaseline, lead.ChannelSensitivityUnitsSequence[0].CodeValue = "-2", "mV"
    np.testing.assert_allclose(
        reread().lead("II"), get_adc_values(rhythm)[:, 1] * 0.006 - 2, atol=1e-6
    )


def test_big_endian_samples_are_swapped(dataset, rhythm, ecg, tmp_path):
    rhythm.WaveformData = get_adc_values(rhythm).astype(">i2").tobytes()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRBigEndian
    pydicom.dcmwrite(
        tmp_path / "big.dcm", dataset, implicit_vr=False, little_endian=False, force_encoding=True
    )
    np.testing.assert_array_equal(hg.read(tmp_path / "big.dcm").signal, ecg.signal)


def test_leads_are_identified_by_code_in_any_language_and_order(rhythm, reread, ecg):
    rhythm.WaveformData = get_adc_values(rhythm)[:, ::-1].tobytes()
    rhythm.ChannelDefinitionSequence = list(rhythm.ChannelDefinitionSequence)[::-1]
    for index, channel in enumerate(rhythm.ChannelDefinitionSequence):
        source = channel.ChannelSourceSequence[0]
        source.CodeMeaning = "Ableitung"
        if index % 2:
            source.CodeValue = source.CodeValue.replace("5.6.3-9-", "2:")
    assert reread().digest() == ecg.digest()


def test_holter_leads_are_identified_by_code(rhythm, reread):
    for channel, code in zip(rhythm.ChannelDefinitionSequence[-2:], ("2:92", "2:20"), strict=True):
        source = channel.ChannelSourceSequence[0]
        source.CodeValue, source.CodeMeaning = code, "Modified chest lead"
    assert reread().leads[-2:] == ("MCL1", "CM5")


@pytest.mark.parametrize(("code", "value"), [("2:16016", 75), ("2:16000", 800)])
def test_devices_rate_is_identified_by_its_mdc_codes(dataset, reread, code, value):
    annotation = next(n for n in dataset.WaveformAnnotationSequence if "NumericValue" in n)
    annotation.ConceptNameCodeSequence[0].CodeValue, annotation.NumericValue = code, value
    dataset.WaveformAnnotationSequence = [annotation]
    assert reread().device == {"heart_rate": 75}


@pytest.mark.parametrize(("padding", "gaps"), [(0, 0), (-32768, 50)])
def test_padding_is_a_gap_unless_it_is_zero(rhythm, reread, padding, gaps):
    adc_values = get_adc_values(rhythm)
    adc_values[-50:, 3] = padding
    rhythm.WaveformData = adc_values.tobytes()
    rhythm.add_new("WaveformPaddingValue", "OW", np.array(padding, "<i2").tobytes())
    assert np.isnan(reread().signal).sum() == gaps


@pytest.mark.parametrize("labelled", [True, False])
def test_rhythm_group_is_selected_regardless_of_order(dataset, reread, ecg, labelled):
    dataset.WaveformSequence = list(dataset.WaveformSequence)[::-1]
    for group in [] if labelled else dataset.WaveformSequence:
        del group.MultiplexGroupLabel
    assert reread().digest() == ecg.digest()


@pytest.mark.parametrize("offset_ms", [0, 10_000])
def test_groups_keep_their_own_times(dataset, rhythm, reread, ecg, offset_ms):
    adc_values, chest = get_adc_values(rhythm), copy.deepcopy(rhythm)
    for group, part in ((rhythm, slice(6)), (chest, slice(6, 12))):
        group.NumberOfWaveformChannels, group.WaveformData = 6, adc_values[:, part].tobytes()
        group.ChannelDefinitionSequence = list(group.ChannelDefinitionSequence)[part]
    chest.MultiplexGroupTimeOffset = offset_ms
    dataset.WaveformSequence.append(chest)
    expected = np.full((12, ecg.samples + offset_ms), np.nan)
    expected[:6, : ecg.samples], expected[6:, offset_ms:] = ecg.signal[:6], ecg.signal[6:]
    np.testing.assert_array_equal(reread().signal, expected)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("ChannelOffset", 0.02), ("ChannelTimeSkew", 0.02), ("ChannelSampleSkew", 20)],
)
def test_channel_offset_and_skew_delay_one_lead(rhythm, reread, ecg, keyword, value):
    setattr(rhythm.ChannelDefinitionSequence[6], keyword, value)
    np.testing.assert_array_equal(reread().lead("V1"), np.r_[[np.nan] * 20, ecg.lead("V1")])


def test_channel_status_masks_only_the_marked_lead(rhythm, reread):
    rhythm.ChannelDefinitionSequence[7].ChannelStatus = ["OK", "UNZEROED"]
    rhythm.ChannelDefinitionSequence[8].ChannelStatus = "DISCONNECTED"
    assert np.isnan(reread().signal).mean(axis=1).tolist() == [0] * 8 + [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("stated", "birth_date", "age"),
    [
        ("006M", "", 0.5),
        ("000D", "", 0),
        ("", "19710125", 42),
        ("", "19710126", 41),
        ("", "", None),
        ("000Y", "19000101", None),
    ],
)
def test_age_comes_from_tag_or_birth_date(dataset, reread, stated, birth_date, age):
    dataset.PatientAge, dataset.PatientBirthDate, dataset.StudyDate = stated, birth_date, "20130125"
    assert reread().age == age


def test_malformed_birth_date_is_not_logged(tmp_path, caplog):
    (tmp_path / "a.dcm").write_bytes(EXAMPLE.read_bytes().replace(b"19710123", b"23/01/71"))
    with caplog.at_level(logging.INFO):
        assert hg.read(tmp_path / "a.dcm").age == 42
    assert "23/01/71" not in caplog.text


def test_missing_sensitivity_requires_unit_option(rhythm, reread, ecg):
    for channel in rhythm.ChannelDefinitionSequence:
        del channel.ChannelSensitivity
    with pytest.raises(hg.HeartglassError, match="--unit"):
        reread()
    np.testing.assert_allclose(reread(unit="1.25uV").signal, ecg.signal, rtol=1e-6)


@pytest.mark.parametrize("samples", [5000, 10_001, 4_000_000_000])
def test_count_that_does_not_match_the_data_is_rejected(rhythm, reread, samples):
    rhythm.NumberOfWaveformSamples = samples
    with pytest.raises(hg.HeartglassError, match="holds 120,000 values"):
        reread()


@pytest.mark.parametrize(
    ("group_count", "message"), [(0, "no waveform"), (1, "only a median beat")]
)
def test_file_without_a_rhythm_is_rejected(dataset, reread, group_count, message):
    dataset.WaveformSequence = list(dataset.WaveformSequence)[2 - group_count :]
    with pytest.raises(hg.HeartglassError, match=message):
        reread()
