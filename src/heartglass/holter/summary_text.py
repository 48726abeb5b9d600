"""The summary and notes of a scan. The first sentence is the headline: the worst event."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from heartglass.clinical.quality import ADULT_YEARS, is_child
from heartglass.clinical.red_flags.intervals import ASYSTOLE_S
from heartglass.formats.recording import EcgStream
from heartglass.holter.events import EventKind
from heartglass.holter.flags import describe_event, get_duration
from heartglass.holter.result import Scan
from heartglass.holter.spans import format_duration, format_time
from heartglass.holter.window_rules import MORPHOLOGY_STEP_S, has_morphology_leads

# The minimum episode duration for a clinical diagnosis of AF.
CLINICAL_AF_S = 30
_MIN_READABLE_FRACTION = 0.8
_ECTOPY = {
    "V": ("ventricular", EventKind.VENTRICULAR_COUPLET, EventKind.VENTRICULAR_BIGEMINY),
    "S": (
        "supraventricular",
        EventKind.SUPRAVENTRICULAR_COUPLET,
        EventKind.SUPRAVENTRICULAR_BIGEMINY,
    ),
}
# A kind of run gets a sentence if its longest lasts this many seconds.
_MIN_SUMMARIZED_RUN_S = {
    EventKind.SUPRAVENTRICULAR_TACHYCARDIA: 0,
    EventKind.IDIOVENTRICULAR_RHYTHM: 0,
    EventKind.SUPRAVENTRICULAR_RHYTHM: 30,
}
_DENIED_KINDS = {
    EventKind.VENTRICULAR_TACHYCARDIA: "ventricular tachycardia",
    EventKind.ATRIAL_FIBRILLATION: "atrial fibrillation",
    EventKind.ATRIAL_FLUTTER: "atrial flutter",
}


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _format_percentage(value: float) -> str:
    return "under 0.1%" if 0 < value < 0.1 else f"{value:.1f}%"


def summarize_scan(scan: Scan, rates: pd.DataFrame, pause_s: float) -> Iterator[str]:
    """`rates` is the table of `build_rate_table`."""
    findings = [*describe_red_flags(scan), *_describe_rhythms(scan, rates, pause_s)]
    if scan.af_burden is None:
        yield from findings
        yield f"None of the {format_duration(scan.seconds)} is readable, so no event is excluded."
        return
    unreadable_s = scan.seconds - scan.readable_seconds
    scope = f" in the readable time; {format_duration(unreadable_s)} could not be read"
    if not findings and scan.readable_seconds < _MIN_READABLE_FRACTION * scan.seconds:
        yield f"Inconclusive: {unreadable_s / scan.seconds:.0%} of the recording is unreadable."
    yield from findings
    present = set(scan.events["kind"])
    if EventKind.VENTRICULAR_FIBRILLATION in present:
        present.add(EventKind.VENTRICULAR_TACHYCARDIA)
    denied_kinds = _DENIED_KINDS | {EventKind.PAUSE: f"pause of {pause_s:g} s or more"}
    if absent := [name for kind, name in denied_kinds.items() if kind not in present]:
        names = " or ".join(filter(None, [", ".join(absent[:-1]), absent[-1]]))
        yield f"No {names} was found{scope if unreadable_s else ''}."
    yield from _describe_ectopy(scan)
    if scan.heart_rate:
        yield _describe_heart_rate(scan, rates)
    percentage = 100 * scan.readable_seconds / scan.seconds
    yield (
        f"{_format_count(len(scan.beats), 'beat')} in {format_duration(scan.seconds)}, "
        f"of which {min(percentage, 99.9) if unreadable_s else 100:.1f}% is readable."
    )


def _describe_heart_rate(scan: Scan, rates: pd.DataFrame) -> str:
    lowest_at, highest_at = (
        format_time(rates["start"][index], scan.start_time)
        for index in rates["heart_rate"].agg(["idxmin", "idxmax"])
    )
    text = "Heart rate: mean {mean:.0f}, from {lowest:.0f} to {highest:.0f} bpm"
    text += f" (lowest at {lowest_at}, highest at {highest_at})."
    if (scan.pauses["seconds"] >= ASYSTOLE_S).any():
        text += " The mean includes asystole, and the range does not."
    return text.format(**scan.heart_rate)


def _describe_ventricular_rate(episodes: pd.DataFrame, rates: pd.DataFrame) -> str:
    """The rate control in `episodes` of AF or flutter."""
    episodes = episodes.dropna(subset="heart_rate")
    index = np.searchsorted(episodes["start"], rates["start"])
    inside = rates["heart_rate"][rates["stop"] <= np.r_[-np.inf, episodes["stop"]][index]]
    if inside.empty:
        return ""
    mean = np.average(episodes["heart_rate"], weights=episodes["seconds"])
    return f" Ventricular rate: mean {mean:.0f}, from {inside.min():.0f} to {inside.max():.0f} bpm."


def describe_red_flags(scan: Scan) -> Iterator[str]:
    """A sentence per flag name, the worst first."""
    for name in dict.fromkeys(flag.name for flag in scan.red_flags):
        flags = [flag for flag in scan.red_flags if flag.name == name]
        text = max(flags, key=get_duration).text
        if len(flags) > 1:
            total = format_duration(sum(map(get_duration, flags)))
            text = f"{len(flags):,} episodes, {total} in all. Longest: {text}"
        if flags[0].kind == "wide-tachycardia":
            events = scan.get_events(EventKind.VENTRICULAR_TACHYCARDIA)
            events = events[events["start"].isin([flag.start for flag in flags])]
            text += _describe_fastest(scan, events)
        if flags[0].kind == "blocked-p" and not any(flag.certain for flag in flags):
            text += " The pattern is uncertain: look at the strip."
        yield f"{name}: {text}"


def _describe_fastest(scan: Scan, events: pd.DataFrame) -> str:
    """A sentence on the fastest of `events`, unless it is also the longest."""
    rates = events["heart_rate"].dropna()
    if rates.empty or rates.idxmax() == events["seconds"].idxmax():
        return ""
    return f" Fastest: {describe_event(events.loc[rates.idxmax()], scan.start_time)}."


def _describe_rhythms(scan: Scan, rates: pd.DataFrame, pause_s: float) -> Iterator[str]:
    """The findings that have no red flag."""
    burdens = {
        EventKind.ATRIAL_FIBRILLATION: scan.af_burden,
        EventKind.ATRIAL_FLUTTER: scan.flutter_burden,
    }
    for kind, burden in sorted(burdens.items(), key=lambda item: -(item[1] or 0)):
        if len(lengths := scan.get_events(kind)["seconds"]):
            yield (
                f"{kind.display_name}: {_format_percentage(burden or 0)} of the readable time, in "
                f"{_format_count(len(lengths), 'episode')} ({(lengths >= CLINICAL_AF_S).sum():,} "
                f"of {CLINICAL_AF_S} s or more); the longest lasts "
                f"{format_duration(lengths.max())}."
                f"{_describe_ventricular_rate(scan.get_events(kind), rates)}"
            )
    if len(scan.pauses) > sum(flag.kind == "pause" for flag in scan.red_flags):
        yield f"{_format_count(len(scan.pauses), 'pause')} of {pause_s:g} s or more."
    for kind, min_seconds in _MIN_SUMMARIZED_RUN_S.items():
        if (events := scan.get_events(kind))["seconds"].max() >= min_seconds:
            longest = describe_event(events.loc[events["seconds"].idxmax()], scan.start_time)
            count = f"{len(events):,} runs. Longest: " if len(events) > 1 else ""
            yield f"{kind.display_name}: {count}{longest}.{_describe_fastest(scan, events)}"
    if len(scan.get_events(EventKind.PACING)):
        yield f"Paced rhythm: {_format_percentage(scan.beat_burden['paced'])} of the beats."


def _describe_ectopy(scan: Scan) -> Iterator[str]:
    for name, (adjective, couplet, bigeminy) in _ECTOPY.items():
        couplet_count, run_count = len(scan.get_events(couplet)), (scan.runs["class"] == name).sum()
        bigeminy_s = scan.get_events(bigeminy)["seconds"].sum()
        patterns = {
            _format_count(couplet_count, "couplet"): couplet_count,
            f"{_format_count(run_count, 'run')} at any rate": run_count,
            f"{format_duration(bigeminy_s)} of bigeminy": bigeminy_s,
        }
        details = ", ".join(text for text, amount in patterns.items() if amount)
        yield (
            f"{_format_count(scan.counts[name], adjective + ' beat')} "
            f"({_format_percentage(scan.beat_burden[name])}){details and ', with ' + details}."
        )


def list_warnings(scan: Scan, stream: EcgStream, unchecked_block_s: float) -> Iterator[str]:
    if scan.readable_seconds < _MIN_READABLE_FRACTION * scan.seconds:
        yield (
            f"{1 - scan.readable_seconds / scan.seconds:.0%} of the recording is unreadable, and "
            "may hide any event. Look at the trace, and check the unit and the sampling rate."
        )
    if unchecked_block_s:
        yield (
            f"Another {format_duration(unchecked_block_s)} of slow rhythm or dropped beats was not "
            "checked for AV block, and may contain it."
        )
    if has_morphology_leads(stream) and scan.seconds >= 20:
        yield f"ST segments and QTc were checked in one strip per {MORPHOLOGY_STEP_S // 60} min."
    if is_child(stream.template):
        yield f"The patient is under {ADULT_YEARS}, and the models have seen only adults."
