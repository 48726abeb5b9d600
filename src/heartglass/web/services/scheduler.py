"""The analysis queue. Jobs run in worker processes, so that they do not block requests."""

import logging
import threading
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from functools import partial

import sqlalchemy as sa

from heartglass.errors import HeartglassError
from heartglass.execution.pool import ProcessPool
from heartglass.models.model import Model
from heartglass.web.schemas import AnalysisOutcome, Correction, Reanalysis
from heartglass.web.services import boundaries
from heartglass.web.services.job import AnalysisJob, analyse_exam, make_failure
from heartglass.web.services.messages import format_reader_message
from heartglass.web.storage import analyses, events, exams
from heartglass.web.storage.database import ConflictError, Database, NotFoundError

_JOB_TIMEOUT_S, _POLL_INTERVAL_S, _RETRY_DELAY_S = 600, 0.2, 5
_log = logging.getLogger(__name__)


def request_reanalysis(
    db: Database, exam_id: int, reader: str, request: Correction | Reanalysis
) -> None:
    """Queue a new analysis with corrected, restored or automatic wave boundaries."""
    with db.begin_transaction() as connection:
        exam, row = exams.get_exam(db, exam_id), None
        events.check_revision(db, exam, reader, request.revision)
        if exam.kind == "holter":
            raise ConflictError(f"exam {exam_id} is a Holter, whose whole signal is not stored.")
        if exam.state in analyses.PENDING_STATES:
            raise ConflictError(f"exam {exam_id} is being analysed. Try again when that is done.")
        action = "asked for a new analysis with automatic boundaries"
        if isinstance(request, Correction):
            if request.analysis_id not in (None, exam.analysis_id):
                raise ConflictError(f"exam {exam_id} has a newer analysis. Reload it.")
            beats = boundaries.deserialize_beats(analyses.get_analysis(db, exam).beats)
            beats = boundaries.apply_correction(beats, request, exams.load_ecg(db, exam_id).seconds)
            row = {"reader": reader, "beats": beats.to_dict()}
            action = f"corrected the {boundaries.BOUNDARY_NAMES[request.boundary]}"
        elif request.restore:
            restored = analyses.get_analysis(db, exam, request.restore)
            action = "restored earlier wave boundaries"
            if restored.corrected_by:
                row = {"reader": restored.corrected_by, "beats": restored.beats}
        if row:
            connection.execute(db.corrections.insert(), {"exam_id": exam_id, **row})
        events.record_event(db, connection, exam_id, "correction", reader, f"{reader} {action}")
        connection.execute(db.exams.update().where(db.exams.c.id == exam_id), {"state": "triaged"})


def _load_job(db: Database, exam_id: int, *, explain: bool) -> AnalysisJob:
    ecg = exams.load_ecg(db, exam_id)
    correction = db.fetch_first(db.corrections.select().where(db.corrections.c.exam_id == exam_id))
    if correction is None:
        return AnalysisJob(ecg, explain)
    beats = boundaries.deserialize_beats(correction.beats)
    return AnalysisJob(ecg, explain, beats, correction.reader)


class AnalysisScheduler:
    """Runs jobs by priority: exams that a reader has open, then the triage of new exams (fast,
    and needed to sort the worklist), then explanations in worklist order.
    """

    def __init__(self, db: Database, model: Model | None, workers: int) -> None:
        self._db, self._work = db, partial(analyse_exam, model)
        self._queue_changed, self._stopping = threading.Condition(), threading.Event()
        self._priority_ids: set[int] = set()
        self._running_ids: set[int] = set()
        self._threads = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(workers)
        ]

    def start(self) -> None:
        analyses.requeue_failed(self._db)
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Abort running jobs. Their exams stay queued in the database."""
        self._stopping.set()
        self.notify()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def notify(self, priority_id: int | None = None) -> None:
        """Signal that the queue changed. The exam `priority_id` is analysed first."""
        with self._queue_changed:
            self._priority_ids |= {priority_id} if priority_id else set()
            self._queue_changed.notify_all()

    def _select_next(self) -> tuple[int, bool] | None:
        """Return (exam_id, explain) for the next job, or None if none is pending."""
        db, columns = self._db, self._db.exams.c
        if self._priority_ids:
            is_priority = columns.id.in_(self._priority_ids)
            states = db.fetch_all(sa.select(columns.id, columns.state).where(is_priority))
            self._priority_ids = {row.id for row in states if row.state in analyses.PENDING_STATES}
        if available := self._priority_ids - self._running_ids:
            return min(available), True
        query = sa.select(columns.id).where(columns.id.not_in(self._running_ids))
        for state in analyses.PENDING_STATES:
            if row := db.fetch_first(
                query.where(columns.state == state).order_by(columns.place).limit(1)
            ):
                return row.id, state == "triaged"
        return None

    def _run_worker(self) -> None:
        with closing(ProcessPool(self._work, 1)) as worker:
            while not self._stopping.is_set():
                try:
                    self._process_next(worker)
                except Exception:  # For example a full disk. The thread must keep running.
                    _log.exception("An analysis could not be stored, and will be tried again.")
                    self._stopping.wait(_RETRY_DELAY_S)

    def _process_next(self, worker: ProcessPool) -> None:
        with self._queue_changed:
            selection = self._select_next()
            if selection is None:
                self._queue_changed.wait_for(lambda: self._stopping.is_set() or self._select_next())
                return
            exam_id, explain = selection
            self._running_ids.add(exam_id)
        try:
            with suppress(NotFoundError):
                outcome = self._run_with_retry(
                    worker, _load_job(self._db, exam_id, explain=explain)
                )
                if not self._stopping.is_set():
                    analyses.save_outcome(self._db, exam_id, outcome)
        finally:
            with self._queue_changed:
                self._running_ids.discard(exam_id)
                self._queue_changed.notify_all()

    def _run_with_retry(self, worker: ProcessPool, job: AnalysisJob) -> AnalysisOutcome:
        # A crash may be unrelated to the ECG, so retry once.
        for _ in range(2):
            try:
                return self._run_with_timeout(worker, job)
            except BrokenExecutor:
                worker.restart()
            except HeartglassError as error:
                return make_failure(format_reader_message(f"It cannot be analysed: {error}"))
            except Exception:
                _log.exception("An analysis failed.")
                return make_failure("Its analysis failed. The server's log has the cause.")
        return make_failure("Its analysis ended the worker twice, perhaps for lack of memory.")

    def _run_with_timeout(self, worker: ProcessPool, job: AnalysisJob) -> AnalysisOutcome:
        future, done = worker.submit(job), threading.Event()
        future.add_done_callback(lambda _: done.set())
        for _ in range(round(_JOB_TIMEOUT_S / _POLL_INTERVAL_S)):
            if done.wait(_POLL_INTERVAL_S):
                outcome: AnalysisOutcome = future.result()
                return outcome
            if self._stopping.is_set():
                return make_failure("The server stopped.")
        worker.restart()
        return make_failure(f"Its analysis was stopped after {_JOB_TIMEOUT_S} s.")
