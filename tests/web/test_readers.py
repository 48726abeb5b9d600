"""Claims, stale requests, conclusions, patients, blind reads and statistics, with two readers."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import pytest

from heartglass.web.schemas import NewReview, WorklistQuery
from heartglass.web.services import statistics
from heartglass.web.services.job import make_failure
from heartglass.web.storage import analyses, claims, exams, readers, reviews, terms, worklist
from heartglass.web.storage.database import DATABASE_FILENAME, Database
from tests.synthetic import synthesize_ecg
from tests.web.helpers import extract_pdf_pages

HEART_RATES = count(61)


@pytest.fixture(scope="module")
def ben(server):
    with server.create_reader_client("Ben") as client:
        yield client


@pytest.fixture
def exam(server):
    return server.create_exam(synthesize_ecg(next(HEART_RATES), fs=100))


def build_review(*codes, **fields):
    return {"statements": [{"code": code} for code in codes], **fields}


def search_exam_ids(server, **query):
    return [exam["id"] for exam in server.client.get("/api/exams", params=query).json()["exams"]]


def add_short_exams(db, exam_count):
    ecg = synthesize_ecg(fs=100, seconds=1)
    ecgs = (ecg.with_signal(ecg.signal * (1 + index / 20)) for index in range(exam_count))
    return [exams.add_exam(db, scaled, "a.csv").id for scaled in ecgs]


def test_concurrent_readers_get_different_exams_until_claims_expire(db, monkeypatch):
    def claim_next_id(reader):
        exam = claims.claim_next_exam(db, reader, WorklistQuery())
        return exam and exam.id

    exam_ids = add_short_exams(db, 8)
    with ThreadPoolExecutor(8) as pool:
        claimed = dict(zip("ABCDEFGH", pool.map(claim_next_id, "ABCDEFGH"), strict=True))
    assert sorted(claimed.values()) == exam_ids
    assert (claim_next_id("A"), claim_next_id("I")) == (claimed["A"], None)
    assert claims.claim_exam(db, claimed["B"], "I").claimed_by == "B"
    monkeypatch.setattr(claims, "CLAIM_LIFETIME", timedelta(seconds=-1))
    claims.claim_exam(db, claimed["B"], "B")
    assert claim_next_id("I") == claimed["B"]


def test_conclusion_replaces_software_reading_in_worklist_search_and_reports(server, exam):
    url = f"/api/exams/{exam['id']}"
    assert exam["id"] in search_exam_ids(server, q="sinus rhythm")
    statements = [{"code": "AFLT", "text": "Atrial flutter, 2:1"}, {"text": "No ischaemia"}]
    body = {"statements": statements, "comment": "Call the ward", "speed": 50, "gain": 5}
    review = server.client.post(f"{url}/reviews", json=body).json()
    assert (sorted(review["rejected"]), review["added"]) == (["NORM", "SR"], ["AFLT"])
    assert server.client.get(url).json()["conclusion"] == "Atrial flutter, 2:1; No ischaemia"
    for query, is_found in {"flutter 2:1": True, "sinus": False, "ischaemia": False}.items():
        assert (exam["id"] in search_exam_ids(server, q=query)) == is_found
    (pdf_text,) = extract_pdf_pages(server.client.get(f"{url}/report.pdf").content)
    html = server.client.get(f"/exams/{exam['id']}/report").text
    for text in (pdf_text, html):
        for expected in ("Atrial flutter, 2:1", "Call the ward", "by Ada", "50 mm/s, 5 mm/mV"):
            assert expected in text
        assert "Sinus" not in text and review["created"][11:16] in text


def test_stale_save_correction_and_removal_are_refused_with_the_changes(server, ben, exam):
    url, stale = f"/api/exams/{exam['id']}", {"revision": exam["revision"]}
    ben.patch(url, json={"patient": "P1"}).raise_for_status()
    assert server.client.delete(url, params=stale).status_code == 409
    ben.post(f"{url}/reviews", json=build_review("3AVB")).raise_for_status()
    for path, body in (
        ("reviews", build_review("NORM", **stale)),
        # Without a revision, the last fetch of the exam is the reference.
        ("reviews", {"confirmed": ["NORM", "SR"]}),
        ("corrections", {"boundary": "t_off", "beat": 1, "seconds": None, **stale}),
        ("analyses", stale),
    ):
        response = server.client.post(f"{url}/{path}", json=body)
        assert response.status_code == 409
        assert response.json()["changes"][-1]["text"] == "Ben signed: Third-degree AV block"
    assert len(server.client.get(url).json()["reviews"]) == 1
    assert server.client.post(f"{url}/reviews", json={"confirmed": ["NORM", "SR"]}).is_success


def test_review_of_superseded_analysis_is_refused(server, exam):
    url = f"/api/exams/{exam['id']}"
    server.client.post(f"{url}/analyses")
    server.wait_for_analysis(exam["id"])
    review = build_review("NORM", analysis_id=exam["analysis_id"])
    assert server.client.post(f"{url}/reviews", json=review).status_code == 409


def test_concurrent_retries_store_one_review(server, exam):
    url, body = f"/api/exams/{exam['id']}", build_review("SR", revision=exam["revision"])
    with ThreadPoolExecutor(4) as pool:
        responses = list(
            pool.map(lambda _: server.client.post(f"{url}/reviews", json=body), "1234")
        )
    (stored,) = server.client.get(url).json()["reviews"]
    assert [response.json() for response in responses] == [stored] * 4


def test_patient_filter_is_exact_and_comparison_follows_recording_time(server):
    def add_exam(patient, year, **options):
        ecg = replace(synthesize_ecg(55, fs=100, **options), recorded_at=datetime(year, 3, 4))
        exam_id = exams.add_exam(server.state.db, ecg, "a.dcm", patient).id
        server.state.scheduler.notify()
        return server.wait_for_analysis(exam_id)["id"]

    later, earlier = add_exam("P17", 2021, pr=260), add_exam("P170", 2020, pr=150)
    assert search_exam_ids(server, patient="p17") == [later]
    assert server.client.get(f"/exams/{later}/comparison").status_code == 404
    server.client.patch(f"/api/exams/{earlier}", json={"patient": " P17 "})
    assert sorted(search_exam_ids(server, patient="P17")) == [later, earlier]
    assert "New: first-degree AV block" in server.client.get(f"/exams/{later}/comparison").text
    assert server.client.get(f"/exams/{earlier}/comparison").status_code == 404
    url = f"/api/exams/{later}"
    assert "2021-03-04" not in server.client.get(url).text
    for identifiers in (False, True):
        pdf = server.client.get(f"{url}/report.pdf", params={"identifiers": identifiers}).content
        text = extract_pdf_pages(pdf)[0]
        assert ("P17" in text) == ("2021-03-04" in text) == identifiers


def test_blinded_exam_reveals_software_reading_only_after_first_read(server):
    exam_id = exams.add_exam(server.state.db, synthesize_ecg(33, fs=100), "b", blinded=True).id
    server.state.scheduler.notify()
    url, page = f"/api/exams/{exam_id}", f"/exams/{exam_id}"
    exam = server.wait_for_analysis(exam_id)
    assert (exam["headline"], exam["analysis"], exam["red_flags"]) == ("", None, 1)
    assert exam_id not in search_exam_ids(server, q="bradycardia")
    for path in (url, page, "/", "/api/exams", "/api/alerts"):
        assert "33 bpm" not in (text := server.client.get(path).text) and "Red flag: " not in text
    for path in (f"{page}/report", f"{url}/report.pdf", f"{page}/tracing?evidence=0"):
        assert server.client.get(path).status_code == 409
    assert server.client.post(f"{url}/reviews", json=build_review("SR")).status_code == 409
    assert server.client.post(f"{url}/first-read", json=build_review("3AVB")).status_code == 201
    assert server.client.post(f"{url}/first-read", json=build_review("SBRAD")).status_code == 409
    assert "Red flag: " in server.client.get(url).json()["headline"]
    assert exam_id in search_exam_ids(server, q="bradycardia")
    rows = server.client.get("/api/statistics").json()["blind_agreement"]
    counts = {row["code"]: (row["both"], row["model_only"], row["reader_only"]) for row in rows}
    assert (counts["3AVB"], counts["SBRAD"]) == ((0, 0, 1), (0, 1, 0))


def test_statistics_use_first_signature_and_newest_conclusion(db, monkeypatch):
    readers.issue_token(db, "Ada")
    monkeypatch.setattr(exams, "make_timestamp", lambda: "2020-01-01T10:00:00Z")
    result = {"findings": [], "statements": [{"code": "AFIB", "text": "Atrial fibrillation"}]}
    analysis = {"model_hash": "", "beats": {}, "result": result, "maps": b"", "report": b""}
    for exam_id in add_short_exams(db, 3):
        outcome = make_failure("")._replace(exam={"state": "done"}, analysis=analysis)
        analyses.save_outcome(db, exam_id, outcome)
    signatures = (1, 1, "AFIB", 5), (2, 2, "AFIB", 4), (3, 9, "AFIB", 4), (1, 50, "AFLT", 1)
    for exam_id, minute, code, rating in signatures:
        monkeypatch.setattr(reviews, "make_timestamp", lambda m=minute: f"2020-01-01T10:{m:02}:00Z")
        review = NewReview(**build_review(code, rating=rating))
        reviews.add_review(db, exam_id, "Ada", review, terms.list_labels(None))
    figures = statistics.compute_statistics(db)
    assert (figures.turnaround[0].median_s, figures.turnaround[0].max_s) == (120, 540)
    assert [(a.code, a.positive_agreement) for a in figures.agreement] == [
        ("AFIB", 0.8),
        ("AFLT", 0),
    ]
    assert figures.ratings == {1: 1, 2: 0, 3: 0, 4: 2, 5: 0}


def test_migrated_reviews_become_searchable_conclusions(tmp_path):
    fixtures = Path(__file__).parents[1] / "compatibility/format_1"
    database = gzip.decompress((fixtures / "room.sqlite.gz").read_bytes())
    (tmp_path / DATABASE_FILENAME).write_bytes(database)
    with closing(Database(tmp_path)) as db:
        conclusions = [exams.get_exam(db, exam_id).conclusion for exam_id in (1, 2, 3)]
        assert conclusions == ["Left bundle branch block", "Unreadable", None]
        for query, expected in {"LBBB": [1], "wide": [3]}.items():
            page = worklist.query_worklist(db, WorklistQuery(q=query))
            assert [exam.id for exam in page.exams] == expected
        assert exams.add_exam(db, exams.load_ecg(db, 2), "again").duplicate
