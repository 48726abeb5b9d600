"""The server's shared state, and the FastAPI dependencies that pass it to route handlers."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import fastapi
import filelock

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.interpretation.quality_gate import load_default_model
from heartglass.models.model import Model
from heartglass.web.schemas import MAX_ID
from heartglass.web.services.scheduler import AnalysisScheduler
from heartglass.web.services.uploads import UPLOAD_DIRECTORY_NAME
from heartglass.web.storage import exams
from heartglass.web.storage.database import Database


@dataclass(frozen=True)
class AppState:
    """If `model` is None, each ECG uses the bundled model that matches its leads.

    With `blind`, new exams need a first read before the software's reading is shown.
    """

    db: Database
    model: Model | None
    scheduler: AnalysisScheduler
    blind: bool = False
    # Bounds memory use: a small file can decompress to a large signal.
    upload_semaphore: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))

    def get_model(self, ecg: Ecg) -> Model:
        return self.model or load_default_model(ecg)


@contextmanager
def open_app_state(
    data_directory: Path, model: Model | None = None, workers: int = 1, *, blind: bool = False
) -> Iterator[AppState]:
    """Open and lock the database in `data_directory`, and resume its pending analyses."""
    with closing(Database(data_directory)) as db:
        try:
            lock = filelock.FileLock(db.directory / "room.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise HeartglassError(
                f"{data_directory}: locked by another server. Stop it, or choose another --data."
            ) from None
        with lock, closing(AnalysisScheduler(db, model, workers)) as scheduler:
            # A killed server may have left uploaded files, which contain patient identifiers.
            shutil.rmtree(db.directory / UPLOAD_DIRECTORY_NAME, ignore_errors=True)
            if not blind:
                exams.unblind_exams(db)
            scheduler.start()
            yield AppState(db, model, scheduler, blind)


async def _get_app_state(request: fastapi.Request) -> AppState:
    state: AppState = request.app.state.app_state
    return state


async def _get_reader(request: fastapi.Request) -> str:
    return str(request.state.reader)


CurrentState = Annotated[AppState, fastapi.Depends(_get_app_state)]
CurrentReader = Annotated[str, fastapi.Depends(_get_reader)]
ExamId = Annotated[int, fastapi.Path(ge=1, le=MAX_ID)]
