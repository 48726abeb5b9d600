"""From the features of a recording to its beats, events and red flags."""

from collections.abc import Sequence
from datetime import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from heartglass.clinical.red_flags import RedFlag, intervals
from heartglass.formats.recording import EcgStream
from heartglass.holter import events, fibrillation, spans, tables, window_rules
from heartglass.holter.events import EventKind
from heartglass.holter.feature_extraction import ScanFeatures
from heartglass.holter.flags import build_red_flags
from heartglass.holter.pauses import classify_beat_gaps
from heartglass.waves.ventricular import RhythmClass


class RhythmAnalysis(NamedTuple):
    """`masks` has the "af", "flutter" and "unreadable" ticks, which are disjoint.

    `not_sinus` marks the ticks of AF, flutter, AV block and pauses.
    """

    beats: pd.DataFrame
    events: pd.DataFrame
    red_flags: tuple[RedFlag, ...]
    pauses: np.ndarray
    masks: dict[str, np.ndarray]
    not_sinus: np.ndarray
    unchecked_block_s: float


def analyze_rhythm(
    stream: EcgStream,
    leads: Sequence[str],
    features: ScanFeatures,
    pause_s: float,
    start_time: time | None,
) -> RhythmAnalysis:
    # `pause_s` selects the pauses that are listed. It never hides one that has a red flag.
    pauses, unreadable = classify_beat_gaps(
        stream, leads, features, min(pause_s, intervals.PAUSE_S)
    )
    in_ventricular = features.ventricular
    no_atrial_evidence = unreadable | in_ventricular
    af_logits = fibrillation.combine_af_logits(features, no_atrial_evidence)
    atrial = fibrillation.segment_episodes(features.beats.times, af_logits, no_atrial_evidence)
    atrial &= features.rhythm_classes != RhythmClass.VF
    flutter = fibrillation.separate_flutter(features.beats, atrial, no_atrial_evidence)
    beats = tables.build_beat_table(features, atrial, unreadable)
    beats["af_evidence"] = af_logits.round(2)

    block_logits = features.beats.get_logits("block")
    block = window_rules.find_av_block(stream, leads, beats, block_logits, atrial | in_ventricular)
    found = events.find_ectopic_events(beats, features.rhythm_classes) | {
        EventKind.PAUSE: pauses,
        EventKind.AV_BLOCK: np.reshape([(flag.start, flag.stop) for flag in block.flags], (-1, 2)),
        EventKind.ATRIAL_FIBRILLATION: spans.from_mask(atrial & ~flutter),
        EventKind.ATRIAL_FLUTTER: spans.from_mask(flutter),
    }
    found |= events.find_extreme_rates(beats, found, intervals.get_max_rate(stream.template))
    event_table = events.build_event_table(beats, found)
    is_block = event_table["kind"] == EventKind.AV_BLOCK
    event_table.loc[is_block, "name"] = [flag.name for flag in block.flags]
    window_flags = block.flags + window_rules.find_morphology_flags(stream, no_atrial_evidence)
    red_flags = build_red_flags(event_table, window_flags, start_time)

    if beats.empty:
        # Asystole keeps its red flag, but without any beat the electrodes may all be off.
        pauses, unreadable = pauses[:0], ~in_ventricular
    masks = {
        "af": atrial & ~flutter & ~unreadable,
        "flutter": flutter & ~unreadable,
        "unreadable": unreadable,
    }
    not_sinus = atrial | spans.to_mask(np.vstack([pauses, found[EventKind.AV_BLOCK]]), len(atrial))
    listed = pauses[pauses[:, 1] - pauses[:, 0] >= pause_s]
    return RhythmAnalysis(
        beats, event_table, red_flags, listed, masks, not_sinus, block.unchecked_s
    )
