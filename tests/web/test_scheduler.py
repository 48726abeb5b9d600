from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from heartglass.web.services import scheduler
from heartglass.web.services.job import AnalysisOutcome
from heartglass.web.storage import exams, worklist
from tests.synthetic import synthesize_ecg
from tests.web.helpers import wait_until


def test_job_order_is_priority_exam_then_triage_then_explanations_by_urgency(db, monkeypatch):
    calls = []

    def record_job(model, job):
        number = round(job.ecg.seconds)
        calls.append((number, job.explain))
        state = "done" if job.explain else "triaged"
        return AnalysisOutcome(
            {"state": state, "red_flags": number == 4, "disagreements": number == 2}
        )

    class InProcessPool:
        def __init__(self, work, count):
            pool = ThreadPoolExecutor(count)
            self.submit, self.close = (lambda job: pool.submit(work, job)), pool.shutdown

    monkeypatch.setattr(scheduler, "analyse_exam", record_job)
    monkeypatch.setattr(scheduler, "ProcessPool", InProcessPool)
    for number in (1, 2, 3, 4):
        exams.add_exam(db, synthesize_ecg(fs=100, seconds=number), "a.dcm")
    with closing(scheduler.AnalysisScheduler(db, None, 1)) as running:
        running.notify(3)
        running.start()
        wait_until(lambda: (counts := worklist.count_exams(db)).queued + counts.triaged == 0)
    triage, explanations = [(n, False) for n in (1, 2, 4)], [(n, True) for n in (4, 2, 1)]
    assert calls == [(3, True), *triage, *explanations]
