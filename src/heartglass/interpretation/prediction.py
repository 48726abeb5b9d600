"""The result of the `predict` command: gated model outputs, with the red flags."""

from dataclasses import dataclass

from heartglass.clinical.measurements import measure
from heartglass.clinical.quality import assess_quality
from heartglass.clinical.red_flags import RedFlag, detect_red_flags
from heartglass.ecg import Ecg
from heartglass.interpretation.duration import check_duration
from heartglass.interpretation.quality_gate import GatedPrediction, predict_with_gate
from heartglass.models.model import Model


@dataclass(frozen=True)
class FlaggedPrediction(GatedPrediction):
    red_flags: tuple[RedFlag, ...] = ()


def predict_with_red_flags(model: Model, ecg: Ecg) -> FlaggedPrediction:
    check_duration(ecg.seconds, model)
    measurements = measure(ecg)
    quality = assess_quality(measurements)
    prediction = predict_with_gate(model, ecg, measurements, quality)
    return FlaggedPrediction(**vars(prediction), red_flags=detect_red_flags(measurements, quality))
