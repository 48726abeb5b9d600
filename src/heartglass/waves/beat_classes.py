"""Beat classification from morphology and timing, relative to the patient's template beat."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from heartglass.ecg.filters import interpolate_samples
from heartglass.runtime import Network, OnnxNetwork
from heartglass.waves.detector import FS, average_leads

# ANSI/AAMI EC57: normal, supraventricular, ventricular, fusion and unclassifiable.
CLASSES = ("N", "S", "V", "F", "Q")
MIN_BEATS = 3
OFFSETS = np.arange(-32, 40)
_QRS = (OFFSETS >= -10) & (OFFSETS <= 14)
_BEATS_PER_TEMPLATE = 150
_MIN_QRS_MV = 0.15


class BeatFeatures(NamedTuple):
    """`shapes` and `templates` are (leads, beats, samples), divided by the template's height.

    `dispersion` (leads, beats) is the median deviation from the template, an estimate of the lead's
    noise. `timing` is (beats, features).
    """

    shapes: np.ndarray
    templates: np.ndarray
    dispersion: np.ndarray
    timing: np.ndarray

    def build_network_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The waveform and scalar inputs of the classifier, with one row per (lead, beat)."""
        difference = self.shapes - self.templates
        waves = np.arcsinh(4 * np.stack([self.shapes, self.templates, difference], axis=2))
        by_lead = np.stack([np.log(self.dispersion + 0.005) + 3.5, self.compute_distance()], axis=2)
        timing = np.broadcast_to(self.timing, (len(waves), *self.timing.shape))
        scalars = np.concatenate([by_lead, timing], axis=2, dtype=np.float32)
        return np.concatenate(waves, dtype=np.float32), np.concatenate(scalars)

    def compute_distance(self) -> np.ndarray:
        """The log distance of each QRS from its template in each lead, centred near 0."""
        return np.log((self.shapes - self.templates)[..., _QRS].std(axis=2) + 0.01) + 3

    def compute_correlation(self) -> np.ndarray:
        """Each QRS's correlation with its template, over all leads."""
        shapes, templates = (
            x[..., _QRS] - x[..., _QRS].mean(axis=2, keepdims=True)
            for x in (self.shapes, self.templates)
        )
        covariance, first, second = (
            x.sum(axis=(0, 2)) for x in (shapes * templates, shapes**2, templates**2)
        )
        return covariance / (np.sqrt(first * second) + 1e-9)


@cache
def load_network() -> Network:
    return OnnxNetwork(files("heartglass.waves").joinpath("beat_classes.onnx").read_bytes())


def split_template_groups(times: np.ndarray) -> list[np.ndarray]:
    """The indices of each group of consecutive beats that shares a template."""
    return np.array_split(np.arange(len(times)), -(-len(times) // _BEATS_PER_TEMPLATE))


def extract_beat_features(signal: np.ndarray, times: np.ndarray) -> BeatFeatures:
    """Compute features of at least `MIN_BEATS` beats of a `preprocess_signal` output."""
    positions = (times[:, None] * FS + OFFSETS).ravel()
    shapes = interpolate_samples(signal, positions).reshape(len(signal), len(times), -1)
    shapes -= shapes.mean(axis=2, keepdims=True)
    rr = np.log(np.diff(times))
    rr_before, rr_after = np.r_[np.median(rr), rr], np.r_[rr, np.median(rr)]
    templates, dispersion = np.empty_like(shapes), np.empty(shapes.shape[:2], np.float32)
    median_rr = np.empty(len(times))
    for group in split_template_groups(times):
        # Ectopic beats are premature, so the beats after the longer half of the RR intervals are
        # normal even in bigeminy.
        late = group[rr_before[group] >= np.median(rr_before[group])]
        template = np.median(shapes[:, late], axis=1, keepdims=True)
        height = np.maximum(np.ptp(template, axis=2, keepdims=True), _MIN_QRS_MV)
        shapes[:, group] /= height
        templates[:, group] = template / height
        deviations = (shapes[:, late] - templates[:, late]).std(axis=2)
        dispersion[:, group] = np.median(deviations, axis=1, keepdims=True)
        median_rr[group] = np.median(rr_before[group])
    local_rr = np.log(ndimage.uniform_filter1d(np.exp(rr_before), 11))
    rr_variability = ndimage.median_filter(np.abs(rr_after - rr_before), 15)
    intervals = (
        np.array([np.r_[rr_before[0], rr_before[:-1]], rr_before, rr_after, median_rr]) - local_rr
    )
    timing = [*np.arcsinh(6 * intervals), 3 * (local_rr + 0.25), np.log(rr_variability + 0.01) + 3]
    return BeatFeatures(shapes, templates, dispersion, np.clip(timing, -5, 5).T.astype(np.float32))


def predict_class_probabilities(
    features: BeatFeatures, network: Network | None = None
) -> np.ndarray:
    """(beats, classes), in the order of `CLASSES`."""
    outputs = (network or load_network())(*features.build_network_inputs())
    by_lead = outputs.reshape(*features.dispersion.shape, -1)
    return softmax(average_leads(by_lead[..., :-1], by_lead[..., -1:]), axis=1)
