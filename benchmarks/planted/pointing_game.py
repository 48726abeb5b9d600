"""The pointing game: whether the maximum of an attribution map lies in the planted finding."""

import numpy as np

from benchmarks.planted.examples import GroundTruth
from heartglass.ecg.leads import LIMB
from heartglass.explainers.context import ExplanationContext


def is_hit(attribution: np.ndarray, request: ExplanationContext, truth: GroundTruth) -> bool:
    """Return whether the largest attribution sum, by lead group and zone, is in `truth`.

    The limb leads form one group, and each chest lead is its own. A finding in all leads needs only
    the correct zone. A map without lead resolution misses any lead-specific finding.
    """
    groups = np.array(["limb" if lead in LIMB else lead for lead in request.ecg.leads])
    planted = {"limb" if lead in LIMB else lead for span in truth.spans for lead in span.leads}
    if planted and attribution.ndim == 1:
        return False
    names = np.unique(groups) if planted else [""]
    rows = [attribution[groups == name] if name else np.atleast_2d(attribution) for name in names]
    sums = np.array([np.bincount(truth.zones, row.sum(axis=0)) for row in rows])
    sums = sums if request.model.is_classifier else np.abs(sums)
    group, zone = np.unravel_index(sums.argmax(), sums.shape)
    return bool(sums.max() > 0 and zone in truth.target_zones and names[group] in (planted or [""]))
