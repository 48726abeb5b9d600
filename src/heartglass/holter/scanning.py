"""`scan`."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.ecg import Ecg
from heartglass.ecg.leads import select_independent_leads
from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.formats.recording import EcgStream
from heartglass.formats.registry import open_stream, prefix_errors_with_path
from heartglass.holter import spans, summary_text, tables
from heartglass.holter.events import EventKind
from heartglass.holter.feature_extraction import WINDOW_S, extract_features
from heartglass.holter.hourly import build_hourly_table
from heartglass.holter.result import Scan
from heartglass.holter.rhythm import analyze_rhythm
from heartglass.holter.strips import StripBuilder
from heartglass.holter.variability import compute_hrv, select_nn_intervals
from heartglass.models.loading import load_model
from heartglass.results import Provenance
from heartglass.waves import beat_classes, beat_rhythm, detector, ventricular
from heartglass.waves.delineation import MIN_FS_HZ

_MAX_DAYS = 31
_MIN_PAUSE_S, _MAX_PAUSE_S = 1.5, 30
# Run time is linear in the lead count. These three leads are nearly orthogonal.
_MAX_LEADS, _PREFERRED_LEADS = 3, ("II", "V1", "V5")


def scan(
    recording: Ecg | PathLike,
    *,
    pause_s: float = 2.0,
    fs: float | None = None,
    unit: str | None = None,
    leads: Sequence[str] | None = None,
    age: float | None = None,
    sex: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> Scan:
    """Red flags, rhythm events, beats, rates and HRV of a Holter or patch recording.

    Pass a long recording's path, so that it is read a few minutes at a time. `fs`, `unit`,
    `leads`, `age` and `sex` are those of `read`. `progress` is called with the completed fraction.
    """
    if not isinstance(pause_s, Real) or not _MIN_PAUSE_S <= float(pause_s) <= _MAX_PAUSE_S:
        raise HeartglassError(
            f"pause_s must be from {_MIN_PAUSE_S} to {_MAX_PAUSE_S} s; got {pause_s!r}."
        )
    on_progress = progress or (lambda fraction: None)
    if isinstance(recording, str | os.PathLike):
        options = {"fs": fs, "unit": unit, "leads": leads, "age": age, "sex": sex}
        stream = open_stream(recording, **options)
        reopen = partial(open_stream, Path(recording).absolute(), **options)
        with prefix_errors_with_path(recording):
            return _scan_stream(stream, reopen, pause_s, on_progress)
    if not isinstance(recording, Ecg):
        raise HeartglassError(
            f"`recording` must be a path or an Ecg; got {type(recording).__name__}."
        )
    if any(option is not None for option in (fs, unit, leads, age, sex)):
        raise HeartglassError(
            "`fs`, `unit`, `leads`, `age` and `sex` apply only to files. An Ecg has its own."
        )
    reopen = partial(EcgStream.from_ecg, recording)
    return _scan_stream(reopen(), reopen, pause_s, on_progress)


def _select_leads(ecg: Ecg) -> tuple[str, ...]:
    candidates = select_independent_leads(ecg.leads)
    selected = sorted(candidates, key=lambda lead: lead not in _PREFERRED_LEADS)[:_MAX_LEADS]
    return tuple(lead for lead in candidates if lead in selected)


def _scan_stream(
    stream: EcgStream,
    reopen: Callable[[], EcgStream],
    pause_s: float,
    progress: Callable[[float], None],
) -> Scan:
    fs, seconds = stream.template.fs, stream.seconds
    if fs < MIN_FS_HZ or not WINDOW_S <= seconds <= _MAX_DAYS * 86400:
        raise HeartglassError(
            f"a scan needs {WINDOW_S} s to {_MAX_DAYS} days at {MIN_FS_HZ} Hz or more; the "
            f"recording has {seconds:g} s at {fs:g} Hz. Check the sampling rate."
        )
    model, leads = load_model("single-lead"), _select_leads(stream.template)
    features = extract_features(stream, leads, model, progress)
    start_time = stream.template.recorded_at.time() if stream.template.recorded_at else None
    rhythm = analyze_rhythm(stream, leads, features, pause_s, start_time)
    beats, masks, unreadable = rhythm.beats, rhythm.masks, rhythm.masks["unreadable"]
    runs = tables.build_run_table(beats)
    rates = tables.build_rate_table(beats, runs)
    readable_ticks = np.count_nonzero(~unreadable)
    burdens = {
        name: 100 * np.count_nonzero(mask) / readable_ticks if readable_ticks else None
        for name, mask in masks.items()
    }
    networks = (detector, beat_classes, beat_rhythm, ventricular)
    digests = model.digest + "".join(module.load_network().digest for module in networks)
    episodes = rhythm.events[rhythm.events["kind"] == EventKind.ATRIAL_FIBRILLATION]
    result = Scan(
        seconds=seconds,
        fs=fs,
        leads=leads,
        readable_seconds=seconds * float(np.mean(~unreadable)),
        af_seconds=np.count_nonzero(masks["af"]) / spans.TICKS_PER_S,
        af_burden=burdens["af"],
        flutter_burden=burdens["flutter"],
        beat_burden=_compute_beat_burden(beats),
        heart_rate=_summarize_rates(beats, rates),
        hrv=compute_hrv(features.beats.times, select_nn_intervals(beats, rhythm.not_sinus)),
        counts=beats["class"].value_counts(sort=False).to_dict(),
        summary=(),
        notes=(),
        red_flags=rhythm.red_flags,
        events=rhythm.events,
        hourly=build_hourly_table(beats, rhythm.events, rates, masks, seconds, start_time),
        episodes=episodes[["start", "stop", "seconds", "heart_rate"]].reset_index(drop=True),
        pauses=tables.build_span_table(rhythm.pauses),
        runs=runs,
        unreadable=tables.build_span_table(spans.from_mask(unreadable)),
        trend=tables.build_period_table(beats, masks, tables.compute_trend_edges(seconds)),
        strips=(),
        beats=beats,
        provenance=Provenance(
            features.digest,
            hashlib.sha256(digests.encode()).hexdigest(),
            settings={"pause_s": float(pause_s)},
        ),
        recorded_at=stream.template.recorded_at,
        open_stream=reopen,
    )
    return replace(
        result,
        summary=tuple(summary_text.summarize_scan(result, rates, pause_s)),
        notes=tuple(summary_text.list_warnings(result, stream, rhythm.unchecked_block_s)),
        strips=tuple(StripBuilder(result, stream, rates)),
    )


def _compute_beat_burden(beats: pd.DataFrame) -> dict[str, float]:
    readable_count = max(((beats["class"] != "Q") | beats["paced"]).sum(), 1)
    members = {"V": beats["class"] == "V", "S": beats["class"] == "S", "paced": beats["paced"]}
    return {name: float(100 * mask.sum() / readable_count) for name, mask in members.items()}


def _summarize_rates(beats: pd.DataFrame, rates: pd.DataFrame) -> dict[str, float]:
    if rates.empty:
        return {}
    lowest, highest = rates["heart_rate"].agg(["min", "max"]).tolist()
    return {"mean": round(60 / float(beats["rr"].mean()), 1), "lowest": lowest, "highest": highest}
