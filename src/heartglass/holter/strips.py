"""Example strips: the longest and the fastest event of each kind, the worst kind first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heartglass.clinical.red_flags import RedFlag
from heartglass.ecg import Ecg
from heartglass.formats.recording import EcgStream
from heartglass.holter.events import ATRIAL_KINDS, COUPLET_KINDS, EventKind
from heartglass.holter.feature_extraction import WINDOW_S
from heartglass.holter.flags import describe_event
from heartglass.holter.result import Scan, ScanStrip
from heartglass.holter.spans import format_duration, format_time
from heartglass.holter.window_rules import MORPHOLOGY_KINDS

_BEAT_NAMES = {"V": "Ventricular", "S": "Supraventricular", "F": "Fusion"}
_BEFORE_R_S, _AFTER_R_S = 0.2, 0.35
# A long event is shown from this far before its onset.
_LEAD_IN_S, _MAX_STRIP_S = 2, 40
_AF_SHADING = "each beat's evidence for AF or flutter, from the intervals and P waves around it"
_CLASS_SHADING = "the classifier's probability of this class, for each beat that was given it"
# The `ScanStrip.kind` of the longest event, where it is not the event's kind.
_STRIP_KINDS = {
    EventKind.VENTRICULAR_TACHYCARDIA: "V-run",
    EventKind.SUPRAVENTRICULAR_TACHYCARDIA: "S-run",
    EventKind.ATRIAL_FIBRILLATION: "af",
}
_TACHYARRHYTHMIAS = (*_STRIP_KINDS, EventKind.ATRIAL_FLUTTER)


@dataclass(frozen=True)
class StripBuilder:
    """Iterates over the strips of `scan`. `rates` is the table of `build_rate_table`."""

    scan: Scan
    stream: EcgStream
    rates: pd.DataFrame

    def __iter__(self) -> Iterator[ScanStrip]:
        scan = self.scan
        flagged = scan.events.drop_duplicates(["start", "stop"]).set_index(["start", "stop"])[
            "kind"
        ]
        worst_flags = {flag.name: flag for flag in reversed(scan.red_flags)}
        shown = set()
        for flag in (flag for flag in scan.red_flags if worst_flags[flag.name] is flag):
            if flag.kind in MORPHOLOGY_KINDS:
                yield self._build_flag_strip(flag)
            elif (kind := flagged.get((flag.start, flag.stop))) and kind not in shown:
                shown.add(kind)
                yield from self._build_event_strips(EventKind(kind))
        for kind in EventKind:
            if kind not in shown:
                yield from self._build_event_strips(kind)
        for name in _BEAT_NAMES:
            if scan.beats["probability"][scan.beats["class"] == name].notna().any():
                yield self._build_beat_strip(name)
        if len(rates := self.rates["heart_rate"]):
            yield self._build_rate_strip("fastest", self.rates.loc[rates.idxmax()])
            yield self._build_rate_strip("slowest", self.rates.loc[rates.idxmin()])
        if len(scan.unreadable):
            yield self._build_unreadable_strip(_get_longest(scan.unreadable))

    def _format_time(self, seconds: float) -> str:
        return format_time(seconds, self.scan.start_time)

    def _read_segment(
        self, center_s: float, seconds: float = WINDOW_S
    ) -> tuple[float, Ecg, pd.DataFrame]:
        start = max(min(center_s - seconds / 2, self.scan.seconds - seconds), 0)
        beats = self.scan.beats
        inside = beats[beats["r_peak"].between(start, start + seconds)].reset_index(drop=True)
        return start, self.stream.crop(start, start + seconds).select(self.scan.leads), inside

    def _build_flag_strip(self, flag: RedFlag) -> ScanStrip:
        start, ecg, beats = self._read_segment((flag.start or 0) + WINDOW_S / 2)
        ecg = self.stream.crop(start, start + WINDOW_S).select(flag.leads[:4] or ecg.leads)
        return _build_strip(
            (start, ecg, beats),
            beats["class"] == "N",
            kind=flag.kind,
            title=flag.name,
            reason=flag.text,
            shading="the normal beats, whose median was measured",
        )

    def _build_event_strips(self, kind: EventKind) -> Iterator[ScanStrip]:
        events, strip_kind = self.scan.get_events(kind), _STRIP_KINDS.get(kind, kind.value)
        # The patterns of AV block have different names, and each gets a strip.
        groups = events.sort_values("seconds", ascending=False).groupby("name", sort=False)
        for index, (_, group) in enumerate(groups):
            rates = group["heart_rate"].dropna()
            longest = _get_longest(group)
            fastest = group.loc[rates.idxmax()] if len(rates) else longest
            examples = {"longest": longest}
            if kind in COUPLET_KINDS:
                examples = {"fastest": fastest}
            elif kind in _TACHYARRHYTHMIAS:
                is_same = fastest["start"] == longest["start"]
                examples = (
                    {"longest and fastest": longest} if is_same else examples | {"fastest": fastest}
                )
            number = f"-{index + 1}" if index else ""
            suffixes = (number, f"{number}-fastest")
            for suffix, (role, event) in zip(suffixes, examples.items(), strict=False):
                title = event["name"] + (f", {role} of {len(group):,}" if len(group) > 1 else "")
                yield self._build_event_strip(event, strip_kind + suffix, title)
                if kind in ATRIAL_KINDS and not suffix and event["start"] > 0:
                    yield self._build_onset_strip(event, f"{strip_kind}-onset")

    def _build_event_strip(self, event: pd.Series, kind: str, title: str) -> ScanStrip:
        start_s, stop_s, seconds = event["start"], event["stop"], float(WINDOW_S)
        if event["kind"] in (EventKind.PAUSE, EventKind.VENTRICULAR_TACHYCARDIA):
            seconds = min(-(-(event["seconds"] + _LEAD_IN_S) // WINDOW_S) * WINDOW_S, _MAX_STRIP_S)
        center_s = (start_s + stop_s) / 2
        if event["kind"] not in ATRIAL_KINDS:
            center_s = min(center_s, start_s - _LEAD_IN_S + seconds / 2)
        start, ecg, beats = segment = self._read_segment(center_s, seconds)
        reason = describe_event(event, self.scan.start_time)
        text = {"kind": kind, "title": title, "reason": f"{reason}."}
        if event["kind"] in ATRIAL_KINDS:
            return _build_strip(segment, beats["af_evidence"], shading=_AF_SHADING, **text)
        members = beats["r_peak"].between(start_s - 0.002, stop_s + 0.002)
        strip = _build_strip(segment, members, shading="the event", **text)
        times = start + np.arange(ecg.samples) / ecg.fs
        is_inside = (times > start_s - _BEFORE_R_S / 2) & (times < stop_s + _BEFORE_R_S / 2)
        return replace(strip, evidence=is_inside.astype(np.float32))

    def _build_onset_strip(self, event: pd.Series, kind: str) -> ScanStrip:
        segment = self._read_segment(event["start"])
        return _build_strip(
            segment,
            segment[2]["af_evidence"],
            kind=kind,
            title=f"{event['name']}, onset of that episode",
            reason=f"The episode starts at {self._format_time(event['start'])}.",
            shading=_AF_SHADING,
        )

    def _build_beat_strip(self, name: str) -> ScanStrip:
        """Use the beat with the median probability, which is representative of the class."""
        members = self.scan.beats[self.scan.beats["class"] == name].dropna(subset="probability")
        beat = members.sort_values("probability").iloc[len(members) // 2]
        segment = self._read_segment(beat["r_peak"])
        beats = segment[2]
        return _build_strip(
            segment,
            beats["probability"].where(beats["class"] == name, 0),
            kind=name,
            title=f"{_BEAT_NAMES[name]} beat"
            + (f", a typical one of {count:,}" if (count := self.scan.counts[name]) > 1 else ""),
            reason=f"The beat at {self._format_time(beat['r_peak'])} has a probability of "
            f"{beat['probability']:.2f}. {_describe_timing(beat['rr'], beats['rr'].mean())}Its QRS "
            f"correlates {beat['likeness']:z.2f} with this patient's usual one.",
            shading=_CLASS_SHADING,
        )

    def _build_rate_strip(self, kind: str, row: pd.Series) -> ScanStrip:
        segment = self._read_segment((row["start"] + row["stop"]) / 2)
        members = segment[2]["r_peak"].between(row["start"], row["stop"])
        return _build_strip(
            segment,
            members,
            kind=kind,
            title=f"{kind.capitalize()} rate, {row['heart_rate']:.0f} bpm",
            reason=f"The mean over {format_duration(row['stop'] - row['start'])}, "
            f"at {self._format_time(row['start'])}.",
            shading="the beats that count towards the rate",
        )

    def _build_unreadable_strip(self, span: pd.Series) -> ScanStrip:
        segment = self._read_segment(span["start"] + min(span["seconds"] / 2, 3))
        return _build_strip(
            segment,
            segment[2]["class"] == "Q",
            kind="unreadable",
            title=f"Start of the longest unreadable span ({format_duration(span['seconds'])})",
            reason="No lead shows clear beats, so no event is excluded here: look at the trace.",
            shading="what may be beats, left unclassified",
        )


def _get_longest(table: pd.DataFrame) -> pd.Series:
    return table.loc[table["seconds"].idxmax()]


def _describe_timing(rr: float, mean_rr: float) -> str:
    if np.isnan(rr):
        return ""
    return f"It comes {rr:.2f} s after the last, against a mean of {mean_rr:.2f} s. "


def _build_strip(
    segment: tuple[float, Ecg, pd.DataFrame], weights: pd.Series, **text_fields: str
) -> ScanStrip:
    start, ecg, beats = segment
    beats = beats.assign(weight=weights.astype(float).fillna(0))
    times, evidence = start + np.arange(ecg.samples) / ecg.fs, np.zeros(ecg.samples, np.float32)
    for r_peak, weight in beats[["r_peak", "weight"]].to_numpy():
        evidence[(times > r_peak - _BEFORE_R_S) & (times < r_peak + _AFTER_R_S)] = weight
    return ScanStrip(start=start, beats=beats, ecg=ecg, evidence=evidence, **text_fields)
