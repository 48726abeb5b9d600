"""The red flags of a scan: one per urgent event, in order of severity."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from datetime import time
from typing import Any

import pandas as pd

from heartglass.clinical.red_flags import KINDS, RedFlag, create_flag, intervals
from heartglass.holter.events import ATRIAL_KINDS, MIN_DETECTED_FRACTION, EventKind
from heartglass.holter.spans import format_duration, format_time

SUSTAINED_VT_S = 30
# The escape beat after a pause has no P wave, so it can be decoded as the last beat of AF.
_EPISODE_END_TOLERANCE_S = 2.1
# A shorter event of these kinds ranks below ST elevation and AV block.
_BRIEF_LIMITS_S = {"wide-tachycardia": 10, "pause": intervals.ASYSTOLE_S}


def build_red_flags(
    events: pd.DataFrame, window_flags: list[RedFlag], start_time: time | None
) -> tuple[RedFlag, ...]:
    """`window_flags` are those of `window_rules`, whose texts have times within their window."""
    flags = [
        *(_describe_window_flag(flag, start_time) for flag in window_flags),
        *_flag_events(events, start_time),
    ]
    return tuple(sorted(flags, key=lambda flag: (_get_rank(flag), -get_duration(flag))))


def get_duration(flag: RedFlag) -> float:
    return (flag.stop or 0) - (flag.start or 0)


def _get_rank(flag: RedFlag) -> float:
    """The rank of the flag's kind, except that brief VT and brief pauses follow AV block.

    Among blocks, a certain one comes first, and of those a complete one.
    """
    is_brief = get_duration(flag) < _BRIEF_LIMITS_S.get(flag.kind, 0)
    if flag.kind == "blocked-p":
        return flag.severity_rank - flag.certain * (0.1 + 0.1 * (flag.code == "3AVB"))
    block_rank = list(KINDS).index("blocked-p")
    return block_rank + flag.severity_rank / 10 if is_brief else flag.severity_rank


def _describe_window_flag(flag: RedFlag, start_time: time | None) -> RedFlag:
    span = f"{format_duration(get_duration(flag))}, at {format_time(flag.start or 0, start_time)}"
    if flag.kind == "blocked-p":
        return replace(flag, text=f"P waves are not conducted during {span}.")
    return replace(flag, text=f"{flag.text} Present in each strip sampled during {span}.")


def _flag_events(events: pd.DataFrame, start_time: time | None) -> Iterator[RedFlag]:
    ventricular_kinds = [EventKind.VENTRICULAR_FIBRILLATION, EventKind.VENTRICULAR_TACHYCARDIA]
    kinds = [*ventricular_kinds, EventKind.PAUSE, EventKind.FAST_RATE, EventKind.SLOW_RATE]
    is_episode = events["kind"].isin([*ATRIAL_KINDS, EventKind.SUPRAVENTRICULAR_TACHYCARDIA])
    episodes = list(events[is_episode].itertuples())
    for event in events[events["kind"].isin(kinds)].itertuples():
        rhythm = "" if event.kind in ventricular_kinds else _describe_rhythm(event, episodes)
        text = f"{describe_event(event, start_time)}{rhythm}."
        span = {"start": event.start, "stop": event.stop}
        match event.kind:
            case EventKind.VENTRICULAR_FIBRILLATION:
                yield create_flag("ventricular-fibrillation", text, code="VF", **span)
            case EventKind.VENTRICULAR_TACHYCARDIA if event.name == KINDS["wide-tachycardia"]:
                text += " Treat as ventricular tachycardia until excluded."
                yield create_flag("wide-tachycardia", text, code="VT", certain=False, **span)
            case EventKind.VENTRICULAR_TACHYCARDIA:
                prefix = "Sustained" if event.seconds >= SUSTAINED_VT_S else "Non-sustained"
                name = f"{prefix} ventricular tachycardia"
                yield create_flag("wide-tachycardia", text, name=name, code="VT", **span)
            case EventKind.PAUSE if event.seconds >= intervals.PAUSE_S:
                yield replace(intervals.flag_pause(event.start, event.stop), text=text)
            case EventKind.FAST_RATE | EventKind.SLOW_RATE:
                yield create_flag("extreme-rate", text, name=event.name, **span)


def _describe_rhythm(event: Any, episodes: list[Any]) -> str:
    """The supraventricular episode, if any, in which a pause or an extreme rate occurs.

    A pause that ends an episode suggests sinus node disease, and one during it does not.
    """
    is_pause = event.kind == EventKind.PAUSE
    time_s = event.start if is_pause else (event.start + event.stop) / 2
    index = bisect(episodes, time_s, key=lambda episode: episode.start)
    if not index or (episode := episodes[index - 1]).stop < time_s:
        return ""
    end_s = event.stop + _EPISODE_END_TOLERANCE_S
    has_resumed = index < len(episodes) and episodes[index].start < event.stop
    has_ended = is_pause and episode.stop <= end_s and not has_resumed
    return f", {'at the end of' if has_ended else 'during'} {episode.name.lower()}"


def describe_event(event: Any, start_time: time | None) -> str:
    """The size and the time of a row of `events`, as "12 beats at 180 bpm (3.7 s), at 0:14:02"."""
    size = format_duration(event.seconds)
    if event.kind == EventKind.PAUSE:
        size += " without a beat"
    elif event.beats < MIN_DETECTED_FRACTION * event.seconds * event.heart_rate / 60:
        size += f" at about {event.heart_rate:.0f} bpm"
    elif not pd.isna(event.heart_rate):
        size = f"{event.beats:,} beats at {event.heart_rate:.0f} bpm ({size})"
    return f"{size}, at {format_time(event.start, start_time)}"
