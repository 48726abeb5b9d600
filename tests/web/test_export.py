import csv
import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from heartglass.web.schemas import NewReview
from heartglass.web.services import export
from heartglass.web.services.job import make_failure
from heartglass.web.storage import analyses, exams, readers, reviews, terms
from tests.synthetic import synthesize_ecg
from tests.web.helpers import XSS_PAYLOAD, build_voltage_model, with_tall_v5

FORMULA = '=HYPERLINK("x")'


def add_reviewed_exam(db, ecg, *review_fields, name="a.dcm", patient=None, reader="Ada"):
    """Mark the analysis as failed, so that the exported labels are exactly the added ones."""
    readers.issue_token(db, reader)
    exam_id = exams.add_exam(db, ecg, name, patient).id
    analyses.save_outcome(db, exam_id, make_failure("No model."))
    for fields in review_fields:
        reviews.add_review(db, exam_id, reader, NewReview(**fields), terms.list_labels(None))


def extract_export(db, directory, **options):
    with zipfile.ZipFile(io.BytesIO(b"".join(export.export_archive(db, **options)))) as archive:
        archive.extractall(directory)
    return directory


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_exported_manifest_loads_with_latest_labels_and_signals(db, tmp_path):
    ecgs = [
        replace(synthesize_ecg(r, fs=257.5, seconds=2), age=61.4, sex="f") for r in (60, 70, 80, 90)
    ]
    gapped = ecgs[1].signal.copy()
    gapped[7, 100:120] = np.nan
    ecgs[1] = ecgs[1].with_signal(gapped)
    add_reviewed_exam(
        db, ecgs[0], {"added": ["AFIB"]}, {"added": ["CLBBB", "SR"]}, patient="MRN-77"
    )
    add_reviewed_exam(db, ecgs[1], {"added": ["AFIB", "LAO/LAE"]}, patient="mrn-77")
    add_reviewed_exam(db, ecgs[2], {"added": ["SR"]})
    add_reviewed_exam(db, ecgs[3], {"unreadable": True})
    add_reviewed_exam(db, synthesize_ecg(100, fs=100, seconds=2))
    directory = extract_export(db, tmp_path / "out")
    cohort = hg.load_cohort(directory / "manifest.csv")
    assert cohort.truth("AFIB").tolist() == cohort.truth("LAO/LAE").tolist() == [0, 1, 0]
    assert cohort.truth("CD").tolist() == [1, 0, 0]
    assert cohort.patients.tolist() == [0, 0, 1]
    for loaded, ecg in zip(cohort, ecgs[:3], strict=True):
        assert (loaded.fs, loaded.leads, loaded.age, loaded.sex) == (257.5, ecg.leads, 61, "female")
        np.testing.assert_allclose(loaded.signal, ecg.signal, atol=0.00051)
    assert len(read_csv_rows(directory / "reviews.csv")) == 5
    written = b"".join(file.read_bytes() for file in directory.rglob("*.*"))
    assert b"MRN-77" not in written and b"a.dcm" not in written


def test_export_escapes_formulas_and_renames_nonstandard_leads(db, tmp_path):
    signal = 300 * synthesize_ecg(fs=100, seconds=2).signal[:3]
    ecg = hg.Ecg(signal, 100, [FORMULA, "ECG1", XSS_PAYLOAD])
    regions = [{"label": "AFIB", "lead": FORMULA, "start": 0, "end": 1}]
    review = {"added": ["AFIB"], "regions": regions, "comment": f" {FORMULA}\r@SUM(1)"}
    add_reviewed_exam(db, ecg, review, name=f"{FORMULA}.csv", patient="+1", reader="@Ada")
    directory = extract_export(db, tmp_path / "out", names=True)
    (row,) = read_csv_rows(directory / "reviews.csv")
    assert (row["name"], row["comment"]) == (f"'{FORMULA}.csv", f"'{FORMULA}\n@SUM(1)")
    cells = [
        c for file in directory.glob("*.csv") for row in read_csv_rows(file) for c in row.values()
    ]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    (loaded,) = hg.load_cohort(directory / "manifest.csv")
    lead = read_csv_rows(directory / "regions.csv")[0]["lead"]
    np.testing.assert_allclose(loaded.lead(lead), signal[0], atol=0.01)
    assert len(loaded.leads) == 3


def test_export_without_reviews_raises(db):
    with pytest.raises(hg.HeartglassError, match="no review"):
        export.export_archive(db)


def test_grade_scores_methods_against_the_exported_regions(db, tmp_path):
    for rate in range(60, 72):
        regions = [{"label": "LVH", "lead": "V5", "start": 0, "end": 5}]
        ecg = with_tall_v5(synthesize_ecg(rate, fs=100))
        add_reviewed_exam(db, ecg, {"added": ["LVH"], "regions": regions})
    directory = extract_export(db, tmp_path / "out")

    def build_method(start, stop):
        def explain_segment(model, ecg, target):
            evidence = np.zeros(ecg.signal.shape)
            evidence[ecg.leads.index("V5"), start:stop] = 1
            return evidence

        return explain_segment

    scorecard = hg.grade(
        directory / "manifest.csv",
        build_voltage_model(),
        target="LVH",
        regions=directory / "regions.csv",
        methods={"inside": build_method(0, 500), "outside": build_method(520, 1000)},
        probes=1,
    )
    methods = scorecard.to_dict()["methods"]
    assert (
        methods["inside"]["jaccard"]["value"] > 0.9 > 0.1 > methods["outside"]["jaccard"]["value"]
    )
