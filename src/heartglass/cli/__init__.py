"""The `heartglass` command. Subcommands import their dependencies lazily, for fast startup."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from heartglass.cli import (
    audit,
    explain,
    grade,
    inspection,
    interpret,
    models,
    risk,
    scan,
    serve,
    train,
)
from heartglass.errors import HeartglassError
from heartglass.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    interpret.demo,
    inspection.info,
    inspection.measure,
    inspection.predict,
    interpret.interpret,
    explain.explain,
    audit.audit,
    grade.grade,
    train.train,
    models.calibrate,
    scan.scan,
    risk.risk,
    serve.serve,
):
    app.command()(_command)
app.command("import")(models.import_model)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"heartglass {__version__}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Diagnose from an ECG and explain each call. Research software, not a medical device."""


def main() -> None:
    # Collecting the imported libraries' objects at exit takes a tenth of a short command's time.
    atexit.register(gc.freeze)
    # At the default threshold, the collector scans those objects many times during start-up.
    gc.set_threshold(50_000)
    try:
        app(prog_name="heartglass")
    except HeartglassError as error:
        from heartglass.cli.common import sanitize_terminal_text

        print(sanitize_terminal_text(str(error)), file=sys.stderr)
        sys.exit(2)
