from itertools import count

import pytest

import heartglass as hg
from heartglass.web.schemas import NewReview, WorklistQuery
from heartglass.web.services import watcher
from heartglass.web.services.job import make_failure
from heartglass.web.storage import analyses, exams, readers, reviews, worklist
from tests.synthetic import synthesize_ecg
from tests.web.helpers import as_csv, as_wfdb

ECG = synthesize_ecg(fs=100, seconds=4)
CSV, WFDB = as_csv(ECG), as_wfdb(ECG, "a")
HALF_CSV = b"\n".join(CSV.split(b"\n")[:201])


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return tmp_path / "share"


@pytest.fixture
def poll(db, share):
    """Polls `poll_count` times, `SETTLE_TIME_S` apart, and returns the exams' durations."""
    running, clock = watcher.DirectoryWatcher(db, share, lambda: None), count()

    def poll_directory(poll_count=2):
        for _ in range(poll_count):
            running.poll_directory(next(clock) * watcher.SETTLE_TIME_S)
        rows = worklist.query_worklist(db, WorklistQuery()).exams
        return sorted(exams.load_ecg(db, row.id).seconds for row in rows)

    return poll_directory


def test_file_is_imported_once_after_it_stops_changing(db, share, poll):
    (share / "b.csv.part").write_bytes(HALF_CSV)
    for content in (HALF_CSV, CSV):
        (share / "a.csv").write_bytes(content)
        assert poll(1) == []
    assert poll(1) == [4] and not watcher.list_problems(db)
    exams.remove_exam(db, 1)
    restarted = watcher.DirectoryWatcher(db, share, lambda: pytest.fail("imported again"))
    for now_s in (0, 100):
        restarted.poll_directory(now_s)
    assert (share / "a.csv").read_bytes() == CSV


@pytest.mark.parametrize(
    ("partial", "complete"),
    [
        ({"a.csv": HALF_CSV}, {"a.csv": CSV}),
        (WFDB | {"a.dat": WFDB["a.dat"][:4800].ljust(9600, b"\0")}, {"a.dat": WFDB["a.dat"]}),
        (WFDB | {"a.dat": WFDB["a.dat"][:4800]}, {"a.dat": WFDB["a.dat"]}),
        ({"a.hea": WFDB["a.hea"]}, {"a.dat": WFDB["a.dat"]}),
        ({"a.dat": WFDB["a.dat"]}, {"a.hea": WFDB["a.hea"]}),
    ],
    ids=["truncated-csv", "preallocated", "truncated-signal", "header-first", "signal-first"],
)
def test_stalled_write_ends_as_one_complete_exam(db, share, poll, partial, complete):
    for files in (partial, complete):
        for name, content in files.items():
            (share / name).write_bytes(content)
        durations_s = poll()
    (exam,) = worklist.query_worklist(db, WorklistQuery()).exams
    assert durations_s == [4] and not watcher.list_problems(db)
    assert abs(exams.load_ecg(db, exam.id).signal - ECG.signal).max() < 0.002


def test_reused_file_name_keeps_the_earlier_exam(share, poll):
    for ecg in (ECG, synthesize_ecg(90, fs=100, seconds=5)):
        (share / "latest.csv").write_bytes(as_csv(ecg))
        durations_s = poll()
    assert durations_s == [4, 5]


def test_signed_partial_exam_is_marked_and_problems_are_listed(db, share, poll):
    (share / "a.csv").write_bytes(HALF_CSV)
    (share / "notes.xml").write_text("<a/>")
    poll()
    readers.issue_token(db, "Ada")
    analyses.save_outcome(db, 1, make_failure("No model."))
    reviews.add_review(db, 1, "Ada", NewReview(unreadable=True), ())
    (share / "a.csv").write_bytes(CSV)
    assert poll() == [2, 4] and "Read exam 2" in exams.get_exam(db, 1).error
    assert {problem.name for problem in watcher.list_problems(db)} == {"a.csv", "notes.xml"}
    (share / "notes.xml").unlink()
    poll()
    assert [problem.name for problem in watcher.list_problems(db)] == ["a.csv"]


def test_unavailable_directory_is_listed_until_it_returns(db, share, poll):
    for change_directory, problem_count in ((share.rmdir, 1), (share.mkdir, 0)):
        change_directory()
        poll()
        assert len(watcher.list_problems(db)) == problem_count


def test_directory_that_contains_the_database_is_refused(db, tmp_path):
    with pytest.raises(hg.HeartglassError, match="must not contain"):
        watcher.DirectoryWatcher(db, tmp_path, lambda: None)
