import csv
import re

import numpy as np
import pytest
import wfdb

import heartglass as hg

NOT_ECG = {"abp", "pap", "pleth", "resp"}
EXPECTED_ERRORS = {
    "csv/e0103.csv": "--fs.*--unit",
    "csv/J123456_10sec.txt": "--fs.*--unit.*--leads",
    "edf/test_edfann.edf": "none of its channels is an ECG",
    "scp/healforce_62.scp": "not standard SCP-ECG",
}
# For Philips files, expected.tsv includes the calibration pulse; its note has the ECG's value.
FIRST_10_S = re.compile(r"p-p of first 10 s = ([\d.]+)")
DEVICE = {"heart_rate": "hr", "pr": "pr_ms", "qrs": "qrs_ms", "qt": "qt_ms", "axis": "qrs_axis"}
HL7_COPIES = [
    "aecg/hl7_example.xml",
    "scp/toolkit_Example.scp",
    "dicom/toolkit_Example.dcm",
    "edf/MADE_12lead_uV.bdf",
    "csv/MADE_12lead_mV.csv",
]


def test_every_device_file_reads_as_expected(formats):
    with (formats / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > len(EXPECTED_ERRORS)
    for row in rows:
        name = row["file"]
        if name in EXPECTED_ERRORS:
            with pytest.raises(hg.HeartglassError, match=EXPECTED_ERRORS[name]):
                hg.read(formats / name)
        if row["pp_mv"]:
            options = {"fs": 250, "unit": "mV"} if name in EXPECTED_ERRORS else {}
            check_row(hg.read(formats / name, **options), row)


def check_row(ecg, row):
    leads = [lead.lower() for lead in ecg.leads]
    stored = {lead for lead in row["leads"].lower().split(",") if lead not in NOT_ECG}
    assert set(leads) == stored | ({"iii", "avr", "avl", "avf"} if len(stored) == 8 else set())
    assert ecg.fs == pytest.approx(float(row["hz"]), abs=0.01), row
    trimmed_match = FIRST_10_S.search(row["note"] or "")
    assert ecg.samples == (10 * ecg.fs if trimmed_match else int(row["samples"])), row
    lead = ecg.signal[leads.index(row["pp_lead"].lower())]
    peak_to_peak = float(trimmed_match[1] if trimmed_match else row["pp_mv"])
    assert np.nanmax(lead) - np.nanmin(lead) == pytest.approx(peak_to_peak, abs=1e-3), row
    assert np.isnan(lead).sum() == int(row["missing_in_pp_lead"] or 0), row
    stated = {k: float(row[f"device_{v}"]) for k, v in DEVICE.items() if row[f"device_{v}"]}
    assert stated.items() <= ecg.device.items(), row


def test_five_copies_of_one_signal_get_one_interpretation(formats):
    first, *others = (hg.interpret(hg.read(formats / n), evidence=False) for n in HL7_COPIES)
    assert first.quality.readable
    for other in others:
        np.testing.assert_allclose(other.ecg.signal, first.ecg.signal, atol=1e-5)
        assert (other.status, other.headline) == (first.status, first.headline)
        assert other.probabilities == pytest.approx(first.probabilities, abs=1e-4)
        assert other.measurements.to_row() == pytest.approx(first.measurements.to_row(), abs=0.01)


def test_unnamed_columns_under_a_preamble_match_numpy(formats):
    path = formats / "csv/J123456_10sec.txt"
    ecg = hg.read(path, fs=500, unit="uV", leads="I,II,III,aVR,aVL,aVF,V1,V2,V3,V4,V5,V6")
    np.testing.assert_allclose(ecg.signal, np.loadtxt(path, skiprows=5).T / 1000, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*(date|time)")
@pytest.mark.parametrize(
    "dataset",
    ["ptbxl", "chapman", "challenge2021", "ludb", "qtdb", "mitdb", "cinc2017", "cpsc2021", "afpdb"],
)
def test_datasets_match_wfdb(data, dataset):
    headers = sorted((data / dataset).rglob("*.hea"))
    for header in (headers[0], headers[len(headers) // 2], headers[-1]):
        record = wfdb.read_record(header, layout="uniform")
        uncalibrated = wfdb.read_header(header).signals[0].adc_gain is None
        ecg = hg.read(header, unit="5uV" if uncalibrated else None)
        assert ecg.fs == record.metadata.fs
        np.testing.assert_allclose(ecg.signal, record.signals.values.T, rtol=1e-6)
