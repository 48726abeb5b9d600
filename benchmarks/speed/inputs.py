"""The paths of the benchmarks' input records."""

import os
from pathlib import Path

import heartglass as hg

MODELS = ("bundled", "residual", "inception", "plain", "echonext")
_LBBB = 180  # A PTB-XL record


def get_data_directory() -> Path:
    return Path(os.environ.get("HEARTGLASS_DATA", "")).expanduser()


def list_record_paths(count: int, *, fs: int = 100) -> list[Path]:
    directory = get_data_directory() / "ptbxl" / f"records{fs}"
    paths = sorted(directory.glob("*/*.hea"))[:count]
    if len(paths) < count:
        raise hg.HeartglassError(
            f"{directory}: {count} PTB-XL records are required. "
            "Set HEARTGLASS_DATA to the data directory."
        )
    return paths


def get_lbbb_path() -> Path:
    return list_record_paths(_LBBB)[-1]


def get_echonext_directory() -> Path:
    return Path(os.environ.get("HEARTGLASS_MODELS", "")).expanduser() / "echonext"
