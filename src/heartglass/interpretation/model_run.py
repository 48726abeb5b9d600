"""`ModelRun`: one model's gated outputs for an ECG, for the whole record and for each window."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import Quality
from heartglass.ecg import Ecg
from heartglass.ecg.filters import compute_resampled_length
from heartglass.ecg.leads import LIMB, STANDARD, has_frontal_plane
from heartglass.interpretation.quality_gate import (
    GatedPrediction,
    merge_scores,
    predict_with_gate,
    resolve_input_leads,
)
from heartglass.interpretation.statements.observations import LabelOutput
from heartglass.models.model import Model

_MIN_UNVALIDATED_PROBABILITY = 0.5


@dataclass(frozen=True, eq=False)
class ModelRun:
    """`windows` are (start_s, stop_s), and `window_outputs` is (windows, labels).

    `leads` are the valid leads that the model read.
    """

    model: Model
    prediction: GatedPrediction
    leads: tuple[str, ...]
    windows: tuple[tuple[float, float], ...]
    window_outputs: np.ndarray

    def get_outputs(self) -> dict[str, LabelOutput]:
        """Empty if the gate failed. An unvalidated label counts as called only if it is likely."""
        model, outputs = self.model, {}
        peaks = self.window_outputs.max(axis=0).tolist()
        for (label, value), peak in zip(self.prediction.outputs.items(), peaks, strict=True):
            threshold, validated = model.threshold(label), label not in model.card.unvalidated
            if threshold is None:
                threshold = np.inf
            elif not validated:
                threshold = max(threshold, _MIN_UNVALIDATED_PROBABILITY)
            called = label in self.prediction.called if validated else value >= threshold
            outputs[label] = LabelOutput(value, threshold, called, validated, peak)
        return outputs


def _list_leads_read(model: Model, measurements: Measurements) -> tuple[str, ...]:
    inputs, valid = resolve_input_leads(model, measurements.ecg), list(measurements.leads)
    if not model.card.accepts_masks or not valid:
        return tuple(inputs)
    valid += LIMB if has_frontal_plane(valid) else ()
    return tuple(lead for lead in STANDARD if lead in inputs and lead in valid) or (valid[0],)


def _score_windows(model: Model, ecg: Ecg) -> np.ndarray:
    signals, ecgs = next(model.iter_batches(ecg))
    windows = [signals[0, :, window] for window in model.split_windows(signals.shape[-1])]
    return model.evaluate(np.stack(windows), ecgs)


def run_model(model: Model, measurements: Measurements, quality: Quality) -> ModelRun:
    prediction = predict_with_gate(model, measurements.ecg, measurements, quality)
    ecg, start_s, fs = prediction.ecg, prediction.start_s, model.card.fs
    windows = [(start_s, start_s + ecg.seconds)]
    outputs = np.array([list(prediction.outputs.values())])
    if prediction.outputs and round(ecg.seconds * fs) > model.card.samples:
        slices = model.split_windows(compute_resampled_length(ecg.samples, ecg.fs, fs))
        windows = [(start_s + window.start / fs, start_s + window.stop / fs) for window in slices]
        score = partial(_score_windows, model)
        outputs = model.to_outputs(merge_scores(model, score, ecg, prediction.completed_ecg))
    return ModelRun(model, prediction, _list_leads_read(model, measurements), (*windows,), outputs)
