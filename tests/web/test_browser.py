"""Two readers in headless Chromium. Set HEARTGLASS_SCREENSHOTS to a screenshot directory."""

import base64
import os
import re
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import heartglass as hg
from heartglass.ecg.leads import STANDARD
from heartglass.web.storage import exams, readers
from tests.synthetic import synthesize_ecg
from tests.web.helpers import XSS_PAYLOAD, as_csv, as_wfdb, extract_pdf_pages, with_tall_v5

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")
WIDE, NARROW = {"width": 1280, "height": 1000}, {"width": 390, "height": 800}
DROP_FILES_JS = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, data] of Object.entries(files)) {
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], name));
    }
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{flag}" for flag in DISABLED_FEATURES)]
        with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as launched:
            yield launched


@contextmanager
def open_page(browser, server, token=None):
    """Fails on a script error, a CSP violation or a request to another origin."""
    errors = []
    with browser.new_page(viewport=WIDE, base_url=server.address.url) as page:
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        page.on("request", lambda r: r.url.startswith(server.address.url) or errors.append(r.url))
        page.on("dialog", lambda dialog: dialog.accept())
        if token:
            page.goto(f"/signin?token={token}")
        yield page
    assert not errors


@pytest.fixture
def ada(browser, server):
    with open_page(browser, server, server.token) as page:
        yield page


@pytest.fixture
def ben(browser, server):
    with open_page(browser, server, readers.issue_token(server.state.db, "Ben")) as page:
        yield page


def check_layout(page, name):
    for size, viewport in {"narrow": NARROW, "wide": WIDE}.items():
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        if directory := os.environ.get("HEARTGLASS_SCREENSHOTS"):
            page.screenshot(path=Path(directory) / f"{name}-{size}.png", full_page=True)
    assert not page.locator("img").count()


def open_exam(page, exam):
    page.goto(f"/exams/{exam['id']}")
    expect(page.locator("#paper svg")).to_be_visible()


def drag_on_paper(page, start_mm, stop_mm):
    page.locator("#paper").scroll_into_view_if_needed()
    box = page.locator("#paper svg").bounding_box()
    px_per_mm = box["width"] / 260
    for (x, y), mouse_action in ((start_mm, page.mouse.down), (stop_mm, page.mouse.up)):
        page.mouse.move(box["x"] + x * px_per_mm, box["y"] + y * px_per_mm)
        mouse_action()


def select_on_rhythm_strip(page, start_s, stop_s):
    """At 25 mm/s the standard sheet is 260 by 130 mm, and its last strip starts at (10, 110)."""
    drag_on_paper(page, (10 + 25 * start_s, 110), (10 + 25 * stop_s, 110))


def read_statements(page):
    return page.locator(".statement textarea").evaluate_all("all => all.map(f => f.value)")


def write_statements(page, *typed):
    while page.locator(".statement").count():
        page.locator("[data-action=remove]").first.click()
    for text in typed:
        page.fill("#add", text)
        page.press("#add", "Enter")


def sign_review(page):
    with page.expect_navigation():
        page.click("#save")


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def check_upload(page):
    files = as_wfdb(synthesize_ecg(72, fs=250), "normal") | as_wfdb(
        synthesize_ecg(33, fs=250), "slow"
    )
    files[f"{XSS_PAYLOAD}.csv"] = as_csv(with_tall_v5(synthesize_ecg(70, fs=250)))
    files["bare.csv"] = as_csv(
        synthesize_ecg(80, fs=250).select(["II"]), with_time_column=False
    ).partition(b"\n")[2]
    page.evaluate(
        DROP_FILES_JS, {name: base64.b64encode(data).decode() for name, data in files.items()}
    )
    expect(page.locator("#progress")).to_contain_text("3 new, 0 already here, 1 refused")
    expect(page.locator("#refused")).to_contain_text("no sampling rate")
    expect(page.locator("#rows tbody tr")).to_have_count(3)
    expect(page.locator("[data-busy]")).to_have_count(0)
    expect(page.locator("#rows tbody a")).to_contain_text(["slow.hea", XSS_PAYLOAD, "normal.hea"])
    check_layout(page, "worklist")
    page.fill("#patient", "P17")
    page.fill("#again [name=fs]", "250")
    page.click("text=Send the ticked files again")
    expect(page.locator("#refused")).to_contain_text("unit")
    expect(page.locator("#refused")).not_to_contain_text(re.compile("--|sampling rate"))
    page.fill("#again [name=unit]", "mV")
    page.fill("#again [name=leads]", XSS_PAYLOAD)
    page.click("text=Send the ticked files again")
    expect(page.locator("#progress")).to_contain_text(
        "1 of 1 files sent: 1 new with the patient code P17"
    )
    again = {"name": "again.csv", "mimeType": "text/csv", "buffer": files[f"{XSS_PAYLOAD}.csv"]}
    page.set_input_files("#files", again)
    expect(page.locator("#progress")).to_contain_text("0 new, 1 already here")


def check_tracing_controls(page):
    paper = page.locator("#paper svg")
    expect(page.locator("#paper .evidence path").first).to_be_attached()
    width = paper.bounding_box()["width"]
    press_keys(page, "+ +")
    assert paper.bounding_box()["width"] == pytest.approx(2 * width, abs=1)
    press_keys(page, "- - v g")
    expect(paper).to_have_attribute("viewBox", "0 0 520 260")
    press_keys(page, "v v g g")
    expect(paper).to_have_attribute("viewBox", "0 0 260 130")
    select_on_rhythm_strip(page, 1.0, 1.8)
    assert int(page.inner_text("#reading").split()[0]) == pytest.approx(800, abs=12)
    page.select_option("#what-if [name=leads]", "lateral")
    page.fill("#what-if [name=pr]", "260")
    page.fill("#what-if [name=rate]", "90")
    expect(page.locator("#achieved")).to_contain_text(re.compile(r"Rate (89|9[01]) bpm.*PR 2[4-7]"))
    expect(page.locator("#paper .edited")).to_be_attached()
    expect(page.locator("#outputs")).to_contain_text("Left ventricular hypertrophy")
    check_layout(page, "what-if")
    page.fill("#what-if [name=qrs]", "200")
    page.fill("#what-if [name=qt]", "240")
    expect(page.locator("#edit-problem")).to_be_visible()
    expect(page.locator("#what-if [name=qt]")).not_to_have_value("240")
    page.select_option("[name=gain]", "5")
    expect(page.locator("#scale")).to_have_text("25 mm/s, 5 mm/mV.")
    page.select_option("[name=gain]", "10")
    page.click("#as-recorded")
    expect(page.locator("#paper .edited")).to_have_count(0)


def check_boundary_correction(page, get_analysis):
    before = get_analysis()
    p_onset_s, t_end_s = before["beats"]["p_on"][2], before["beats"]["t_off"][2]
    press_keys(page, "Escape b")
    select_on_rhythm_strip(page, t_end_s + 0.14, t_end_s + 0.2)
    select_on_rhythm_strip(page, t_end_s, t_end_s + 0.012)
    expect(page.locator("#waiting")).to_be_hidden()
    # Hold the response, so that the comment is typed while the correction is analysed.
    held_routes = []
    page.route("**/corrections", lambda route: held_routes.append(route))
    with page.expect_request("**/corrections"):
        select_on_rhythm_strip(page, p_onset_s, p_onset_s - 0.08)
    page.click("[name=comment]")
    held_routes[0].continue_()
    expect(page.locator("#waiting")).to_be_visible()
    page.keyboard.type("Measured as ")
    expect(page.locator("#waiting")).to_contain_text("The analysis is ready")
    page.keyboard.insert_text(XSS_PAYLOAD)
    press_keys(page, "Escape")
    expect(page.locator("main")).to_contain_text("Wave boundaries corrected by Ada")
    after, original = (a["result"]["measurements"] for a in (get_analysis(), before))
    assert after["pr"] - original["pr"] == pytest.approx(80, abs=12)
    assert after["qt"] == pytest.approx(original["qt"])
    expect(page.locator("#changes")).to_contain_text("Ada corrected the P onset")
    check_layout(page, "exam")
    page.click("#undo")
    expect(page.locator("main")).not_to_contain_text("Wave boundaries corrected by Ada")
    assert get_analysis()["beats"] == before["beats"]
    expect(page.locator("#paper .marked").first).to_be_attached()
    expect(page.locator("#changes")).to_be_hidden()


def check_printed_reports(page):
    page.select_option("[name=speed]", "50")
    expect(page.locator("#scale")).to_contain_text("50 mm/s")
    with page.expect_download() as download:
        page.click("#pdf")
    for content in (download.value.path().read_bytes(), page.pdf(prefer_css_page_size=True)):
        (text,) = extract_pdf_pages(content)
        assert set(STANDARD) <= set(re.findall(r"aV[RLF]|V\d|I+", text))
        for expected in ("Atrial flutter", "Signed by Ada", "50 mm/s, 10 mm/mV", "Measured as"):
            assert expected in text
        assert "Sinus rhythm" not in text


def test_end_to_end_from_sign_in_to_export(browser, server, tmp_path):
    with open_page(browser, server) as page:
        assert page.goto("/").status == 401
        check_layout(page, "sign-in")
        page.fill("[name=token]", server.token)
        press_keys(page, "Enter")
        expect(page.locator("#reader")).to_have_text("Ada")
        page.wait_for_load_state()
        check_upload(page)

        press_keys(page, "Escape j Enter")
        expect(page.locator("#about")).to_contain_text(XSS_PAYLOAD)
        exam_id = page.url.rpartition("/")[2]
        url = f"/api/exams/{exam_id}"
        check_tracing_controls(page)
        write_statements(page, "LVH", "RAD", "LBBB", "VT", "AF")
        codes = page.locator(".statement .badge")
        expect(codes).to_have_text(["LVH", "RAD", "CLBBB", "VT", "AFIB"])
        write_statements(page, "LVH", "AF", "Lead placement checked")
        page.locator(".statement textarea").nth(1).fill("Atrial flutter with 4:1 conduction")
        page.locator("[data-action=up]").nth(1).click()
        expect(codes).to_have_text(["AFLT", "LVH", ""])
        press_keys(page, "Escape 4 r")
        select_on_rhythm_strip(page, 2.0, 3.0)
        check_boundary_correction(page, lambda: server.client.get(url).json()["analysis"])
        assert not server.client.get(url).json()["reviewed"]
        press_keys(page, "Control+Enter")

        expect(page.locator("h1")).to_contain_text("Red flag")
        (review,) = server.client.get(url).json()["reviews"]
        decisions = review["confirmed"], review["rejected"], review["added"]
        assert decisions == (["LVH"], ["SR"], ["AFLT"])
        assert (review["rating"], review["comment"]) == (4, f"Measured as {XSS_PAYLOAD}")
        start, end = (pytest.approx(seconds, abs=0.015) for seconds in (2, 3))
        assert review["regions"] == [{"label": "LVH", "lead": "II", "start": start, "end": end}]
        open_exam(page, {"id": exam_id})
        expect(page.locator("#paper .marked").first).to_be_attached()
        assert read_statements(page) == [statement["text"] for statement in review["statements"]]
        check_layout(page, "signed")
        check_printed_reports(page)

        page.click("text=Worklist")
        with page.expect_download() as download:
            page.click("text=Export reviews")
        with zipfile.ZipFile(download.value.path()) as archive:
            archive.extractall(tmp_path)
        assert list(hg.load_cohort(tmp_path / "manifest.csv").truth("AFLT")) == [1]
        page.click("text=Statistics")
        expect(page.locator("main")).to_contain_text("Atrial flutter")
        check_layout(page, "statistics")
        page.click("text=Sign out")
        expect(page.locator("h1")).to_contain_text("Sign in")
        assert page.goto("/").status == 401


def test_stale_page_is_refused_and_keeps_its_draft(server, ada, ben):
    exam = server.create_exam(synthesize_ecg(64, fs=100))
    url = f"/api/exams/{exam['id']}"
    open_exam(ada, exam)
    ben.goto("/next")
    assert ben.url != ada.url
    open_exam(ben, exam)
    expect(ben.locator("#claim")).to_have_text("Ada is reading this exam.")
    write_statements(ada, "CHB")
    sign_review(ada)

    write_statements(ben, "sinus brady")
    ben.fill("[name=comment]", "My draft")
    for action in ("#remove", "[data-absent=t_off]"):
        press_keys(ben, "Escape b")
        with ben.expect_response(lambda response: response.status == 409):
            ben.click(action)
        expect(ben.locator("#change-problem")).to_contain_text("Ada signed: Third-degree AV block")
    sign_review(ben)
    expect(ben.locator("#changes")).to_contain_text("Ada signed: Third-degree AV block")
    expect(ben.locator("[name=comment]")).to_have_value("My draft")
    assert read_statements(ben) == ["Sinus bradycardia"]
    check_layout(ben, "conflict")
    ben.click("#save")
    expect(ben.locator("#review-problem")).to_contain_text("Read the changes")
    assert [r["reader"] for r in server.client.get(url).json()["reviews"]] == ["Ada"]

    with ben.expect_navigation():
        ben.click("#discard")
    expect(ben.locator(".statement textarea")).to_have_value("Third-degree AV block")
    ben.fill("#add", "rbbb")
    ben.press("#add", "Enter")

    def drop_response(route):
        route.fetch()
        route.abort()

    ben.route("**/reviews", drop_response, times=1)
    ben.click("#save")
    expect(ben.locator("#review-problem")).to_contain_text("does not answer")
    sign_review(ben)
    _, amendment = server.client.get(url).json()["reviews"]
    assert amendment["added"] == ["3AVB", "CRBBB"]


def test_stale_normal_cannot_clear_a_new_red_flag(server, ada, ben):
    exam = server.create_exam(synthesize_ecg(60, fs=100))
    open_exam(ben, exam)
    assert "Normal ECG" in read_statements(ben)
    open_exam(ada, exam)
    press_keys(ada, "b")
    t_end_s = exam["analysis"]["beats"]["t_off"][2]
    select_on_rhythm_strip(ada, t_end_s, t_end_s + 0.2)
    expect(ada.locator("h1")).to_contain_text("Red flag")
    sign_review(ben)
    expect(ben.locator("#changes")).to_contain_text(re.compile("Ada corrected the T end.*Red flag"))
    assert not server.client.get(f"/api/exams/{exam['id']}").json()["reviewed"]


def test_blind_read_alert_timeline_and_calipers_across_rows(server, ada):
    def add_exam(heart_rate, **options):
        ecg = synthesize_ecg(heart_rate, fs=100, seconds=20).select(["II"])
        exam_id = exams.add_exam(server.state.db, ecg, "strip.csv", "P9", **options).id
        server.state.scheduler.notify()
        return server.wait_for_analysis(exam_id)

    add_exam(68)
    open_exam(ada, add_exam(75, blinded=True))
    urgent = add_exam(30)
    expect(ada.locator("#alerts")).to_contain_text(f"#{urgent['id']} Red flag")
    assert read_statements(ada) == []
    # Rows of 10 s have their baselines at 17.5 and 42.5 mm.
    drag_on_paper(ada, (10 + 25 * 9.6, 17.5), (10 + 25 * 0.4, 42.5))
    assert int(ada.inner_text("#reading").split()[0]) == pytest.approx(800, abs=15)
    ada.fill("#add", "sinus")
    ada.press("#add", "Enter")
    assert read_statements(ada) == []
    check_layout(ada, "blind")
    write_statements(ada, "NSR")
    sign_review(ada)
    expect(ada.locator(".past")).to_contain_text("Blind first read")
    expect(ada.locator("#comparison")).to_contain_text("The software's comparison")
    assert read_statements(ada) == ["Sinus rhythm"]
    ada.goto("/?patient=P9")
    expect(ada.locator(".timeline li")).to_have_count(3)
    check_layout(ada, "timeline")
