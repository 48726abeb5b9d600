import numpy as np
import pytest
import sqlalchemy as sa

import heartglass as hg
from heartglass.reports.templating import NOTICE
from heartglass.web.routes.tracing import TracingQuery, draw_tracing
from tests.synthetic import synthesize_ecg
from tests.web.helpers import XSS_PAYLOAD, as_csv, with_tall_v5


@pytest.fixture(scope="module")
def lvh_exam(server):
    return server.create_exam(with_tall_v5(synthesize_ecg(70, fs=250)), "tall.csv")


def fetch_ecg(server, exam):
    return hg.Ecg(**server.client.get(f"/api/exams/{exam['id']}/signal").json())


def measure_trace_mm(svg):
    """The width and height of the last lead's path, whose steps are in 1/50 mm."""
    steps = svg.partition('class="trace"')[2].partition('"/>')[0].rpartition("l")[2]
    return np.ptp(np.array(steps.split(), int).reshape(-1, 2).cumsum(axis=0), axis=0) / 50


def test_analysis_matches_interpret(server, lvh_exam):
    expected = hg.interpret(fetch_ecg(server, lvh_exam), server.state.model).to_dict()
    result = lvh_exam["analysis"]["result"]
    assert [f["text"] for f in result["findings"]] == [f["text"] for f in expected["findings"]]
    assert result["findings"][0]["label"] == "LVH" and result["findings"][0]["evidence"]
    assert lvh_exam["analysis"]["model_hash"] == server.state.model.digest
    assert server.client.get(f"/exams/{lvh_exam['id']}").text.count(NOTICE) == 1


def test_exam_page_embeds_report_without_its_static_tracing(server, lvh_exam):
    url = f"/exams/{lvh_exam['id']}"
    page, report = (server.client.get(path).text for path in (url, f"{url}/report"))
    for text in ("What would change the call?", ".entry > summary", "<summary>Not assessed<"):
        assert page.count(text) == report.count(text) == 1
    assert 'class="tracing"' in report and 'class="tracing"' not in page
    assert "style=" not in page


def test_worklist_sorts_by_red_flags_then_disagreements(server, lvh_exam):
    normal, slow = (server.create_exam(synthesize_ecg(rate, fs=250)) for rate in (72, 33))
    assert slow["red_flags"] and lvh_exam["disagreements"] and not normal["disagreements"]
    order = [exam["id"] for exam in server.client.get("/api/exams").json()["exams"]]
    assert order.index(slow["id"]) < order.index(lvh_exam["id"]) < order.index(normal["id"])


def test_upload_status_distinguishes_rejected_new_and_duplicate(server):
    files = {"a.csv": as_csv(synthesize_ecg(75, fs=100), with_time_column=False)}
    statuses = [
        server.upload(files, **fields).status_code for fields in ({}, {"fs": 100}, {"fs": 100})
    ]
    assert statuses == [422, 201, 200]


def test_slider_step_matches_what_if(server, lvh_exam):
    changes = {"pr": 230, "st": 0.3, "leads": "lateral"}
    expected = hg.what_if(server.state.model, fetch_ecg(server, lvh_exam), **changes)
    response = server.client.post(f"/api/exams/{lvh_exam['id']}/what-if", json=changes).json()
    assert response["after"] == pytest.approx(expected.after.to_dict(), abs=1e-6)
    assert response["after"] != response["before"]
    drawing = server.client.get(f"/exams/{lvh_exam['id']}/tracing", params=changes).json()
    assert (
        'class="edited"' in drawing["svg"]
        and f"PR {expected.achieved.pr:.0f} ms" in drawing["note"]
    )


def test_speed_and_gain_scale_the_trace(server, lvh_exam):
    def measure_extent_mm(**view):
        svg = server.client.get(f"/exams/{lvh_exam['id']}/tracing", params=view).json()["svg"]
        return measure_trace_mm(svg)

    height_mv = np.ptp(fetch_ecg(server, lvh_exam).lead("II"))
    np.testing.assert_allclose(measure_extent_mm(), [250, 10 * height_mv], rtol=0.01)
    np.testing.assert_allclose(measure_extent_mm(speed=50, gain=5), [500, 5 * height_mv], rtol=0.01)


def test_boundary_correction_creates_analysis_and_can_be_reverted(server):
    exam = server.create_exam(synthesize_ecg(66, fs=250))
    url, old = f"/api/exams/{exam['id']}", exam["analysis"]
    change = {"boundary": "p_on", "beat": 2, "seconds": old["beats"]["p_on"][2] - 0.08}
    assert server.client.post(f"{url}/corrections", json=change).status_code == 202
    new = server.wait_for_analysis(exam["id"])["analysis"]
    pr_ms = old["result"]["measurements"]["pr"]
    assert new["result"]["measurements"]["pr"] == pytest.approx(pr_ms + 80)
    assert new["corrected_by"] == "Ada"
    what_if = server.client.post(f"{url}/what-if", json={"rate": 70}).json()
    assert what_if["recorded"]["pr"] == pytest.approx(pr_ms + 80)
    assert what_if["achieved"]["pr"] == pytest.approx(pr_ms + 80, abs=8)
    stale = server.client.post(f"{url}/corrections", json=change | {"analysis_id": old["id"]})
    assert stale.status_code == 409
    server.client.post(f"{url}/analyses")
    assert server.wait_for_analysis(exam["id"])["analysis"]["result"]["measurements"]["pr"] == pr_ms
    server.client.post(f"{url}/analyses", json={"restore": new["id"]})
    assert server.wait_for_analysis(exam["id"])["analysis"]["beats"] == new["beats"]


def test_tall_waves_are_drawn_whole():
    ecg = synthesize_ecg(fs=250).select(["II"])
    ecg = ecg.with_signal(ecg.signal * 5 / ecg.signal.max())
    svg = draw_tracing(ecg, TracingQuery(), None, None)["svg"]
    assert measure_trace_mm(svg)[1] == pytest.approx(10 * np.ptp(ecg.signal), rel=0.01)


def test_reviews_record_provenance_and_are_append_only(server):
    exam, db = server.create_exam(synthesize_ecg(80, fs=100)), server.state.db
    url = f"/api/exams/{exam['id']}"
    first = server.client.post(f"{url}/reviews", json={"confirmed": ["NORM", "SR"]}).json()
    amended = {"confirmed": ["SR"], "rejected": ["NORM"], "added": ["LAFB"], "rating": 2}
    second = server.client.post(f"{url}/reviews", json=amended).json()
    assert server.client.get(url).json()["reviews"] == [first, second]
    assert server.client.get("/api/reviews", params={"after": first["id"]}).json() == [second]
    assert (first["reader"], first["model_hash"]) == ("Ada", server.state.model.digest)
    assert first["created"] >= exam["received"]
    assert server.client.delete(url).status_code == 409
    for statement in (db.reviews.delete(), db.reviews.update().values(rating=5)):
        with (
            pytest.raises(sa.exc.IntegrityError, match="append-only"),
            db.begin_transaction() as connection,
        ):
            connection.execute(statement)


def build_region_review(**fields):
    region = {"label": "LVH", "start": 1, "end": 2} | fields
    return {"confirmed": ["LVH"], "rejected": ["SR"], "regions": [region]}


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("reviews", {"confirmed": ["LVH"]}, "Still open: Sinus rhythm"),
        ("reviews", {"confirmed": ["LVH", "SR", "AFIB"]}, "can only be added"),
        ("reviews", {"confirmed": ["LVH", "SR"], "rejected": ["SR"]}, "twice"),
        ("reviews", {"confirmed": ["LVH", "SR"], "added": ["afib"]}, "Did you mean 'AFIB'"),
        ("reviews", {"confirmed": ["LVH", "SR"], "rating": 6}, "rating"),
        ("reviews", {"confirm": ["LVH", "SR"]}, '"confirm" is not a field'),
        ("reviews", build_region_review(label="SR"), "neither confirmed nor added"),
        ("reviews", build_region_review(lead="V9"), "lead must be one of"),
        ("reviews", build_region_review(end=11), "within the ECG's 10 s"),
        ("reviews", build_region_review(start=2), "end after it starts"),
        ("reviews", build_region_review(start="NaN"), "finite"),
        ("reviews", {"statements": []}, "Add a statement"),
        ("reviews", {"statements": [{"text": " "}]}, "is empty"),
        ("reviews", {"statements": [{"code": "NORM"}, {"code": "3AVB"}]}, "contradicts"),
        ("reviews", {"statements": [{"code": "SR"}], "added": ["LAFB"]}, "either"),
        ("reviews", build_region_review(start=None), "A region's start must be a number"),
        ("what-if", {"pr": 5}, "from 80 to 600"),
        ("what-if", {}, "at least one change"),
        ("corrections", {"boundary": "t_off", "beat": 0, "seconds": 9}, "out of order"),
    ],
)
def test_invalid_request_returns_422_with_detail(server, lvh_exam, path, body, message):
    response = server.client.post(f"/api/exams/{lvh_exam['id']}/{path}", json=body)
    assert response.status_code == 422 and message in response.json()["detail"]


def test_failed_exam_can_be_viewed_and_reviewed(server):
    exam = server.create_exam(synthesize_ecg(fs=20), f"{XSS_PAYLOAD}.csv")
    assert exam["state"] == "failed" and "sampling rate" in exam["error"]
    for path in ("/", f"/exams/{exam['id']}"):
        page = server.client.get(path).text
        assert "&lt;img" in page and XSS_PAYLOAD not in page
    assert server.client.get(f"/exams/{exam['id']}/tracing").json()["panels"]
    url = f"/api/exams/{exam['id']}/reviews"
    assert "empty" in server.client.post(url, json={}).json()["detail"]
    assert server.client.post(url, json={"unreadable": True}).json()["model_hash"] is None
