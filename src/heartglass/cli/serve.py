"""`heartglass serve`."""

import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartglass.errors import HeartglassError, require_extra

if TYPE_CHECKING:
    from heartglass.web.address import ServerAddress
    from heartglass.web.storage.database import Database

_FIRST_READER = "owner"
_MAX_DEFAULT_WORKERS = 4


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    data: Annotated[
        Path | None, typer.Option(help="The room's directory; by default, in your user's app data.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="A bundled model or a model directory; by default, by each ECG's leads."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=64, help="Processes that analyse ECGs.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(help="The https:// address of a proxy in front of the room.")
    ] = None,
    watch: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Import the ECG files that appear in DIRECTORY."),
    ] = None,
    patient_ids: Annotated[
        bool,
        typer.Option("--patient-ids", help="With --watch, use each file's patient ID as its code."),
    ] = False,
    blind: Annotated[
        bool,
        typer.Option("--blind", help="Show the software's reading only after the reader's own."),
    ] = False,
    add_reader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print a new sign-in link for NAME and exit.")
    ] = None,
    revoke: Annotated[
        str | None, typer.Option(metavar="NAME", help="End NAME's token and sessions, and exit.")
    ] = None,
    list_readers: Annotated[bool, typer.Option("--readers", help="List them and exit.")] = False,
) -> None:
    """Start the reading room: a worklist in the browser, on this computer only."""
    for module in ("fastapi", "uvicorn", "sqlalchemy", "alembic", "python_multipart"):
        require_extra(module, "web", "heartglass serve")
    from heartglass.web.address import ServerAddress, normalize_public_url
    from heartglass.web.storage import readers
    from heartglass.web.storage.database import DATABASE_FILENAME, Database

    data_directory = (data or Path(typer.get_app_dir("heartglass")) / "reading-room").expanduser()
    address = ServerAddress(port, normalize_public_url(public_url))
    if add_reader is None and revoke is None and not list_readers:
        if watch is not None and not (watch := watch.expanduser()).is_dir():
            raise HeartglassError(f"{watch}: --watch needs an existing directory.")
        if patient_ids and watch is None:
            raise HeartglassError("--patient-ids applies only with --watch DIRECTORY.")
        _run_server(data_directory, address, model, workers, watch, patient_ids, blind)
        return
    if not (data_directory / DATABASE_FILENAME).exists():
        raise HeartglassError(
            f"{data_directory}: there is no reading room here. Check --data, or create the room "
            "by running `heartglass serve` without the reader options."
        )
    with closing(Database(data_directory)) as db:
        if revoke is not None:
            readers.revoke_token(db, revoke)
            print("The token and its sessions have ended. The reader's reviews stay.")
        if add_reader is not None:
            print(_create_invitation(db, address, add_reader))
        for name, is_valid in readers.list_readers(db).items() if list_readers else ():
            print(name if is_valid else f"{name} (revoked)")


def _create_invitation(db: Database, address: ServerAddress, name: str) -> str:
    from heartglass.web.storage.database import sanitize_line
    from heartglass.web.storage.readers import issue_token

    link = address.build_sign_in_link(issue_token(db, name))
    return (
        f"Sign in as {sanitize_line(name)}: {link}\n"
        "The link is shown only once. Its token also serves the API, so keep it like a password."
    )


def _run_server(
    data_directory: Path,
    address: ServerAddress,
    model: str | None,
    workers: int | None,
    watch_directory: Path | None,
    patient_ids: bool,
    blind: bool,
) -> None:
    from heartglass.models.loading import load_model
    from heartglass.runtime.network import get_thread_count
    from heartglass.web.server import create_server, open_listener
    from heartglass.web.services.watcher import DirectoryWatcher
    from heartglass.web.state import open_app_state
    from heartglass.web.storage import readers

    loaded_model = load_model(model) if model else None
    # Reserve one core for request handling.
    workers = workers or min(max(get_thread_count() - 1, 1), _MAX_DEFAULT_WORKERS)
    # Uvicorn re-raises SIGTERM after shutdown. Raise KeyboardInterrupt so that cleanup runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        open_listener(address.port) as listener,
        open_app_state(data_directory, loaded_model, workers, blind=blind) as state,
        ExitStack() as stack,
    ):
        if watch_directory:
            watcher = DirectoryWatcher(
                state.db,
                watch_directory,
                state.scheduler.notify,
                blind=blind,
                patient_ids=patient_ids,
            )
            stack.enter_context(closing(watcher)).start()
        address = replace(address, port=listener.getsockname()[1])
        server = create_server(state, address)
        print(f"The reading room is at {address.url}, with its data in {state.db.directory}")
        if readers.list_readers(state.db):
            print("For a new sign-in link, run this command with --add-reader NAME.", flush=True)
        else:
            print(_create_invitation(state.db, address, _FIRST_READER), flush=True)
        server.run([listener])
