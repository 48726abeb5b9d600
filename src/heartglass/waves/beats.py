"""`Beats`: the wave boundaries of one ECG."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from heartglass.results import Provenance, Result

if TYPE_CHECKING:
    import pandas as pd

BOUNDARIES = ("p_on", "p_off", "qrs_on", "r_peak", "qrs_off", "t_off")
_MIN_QRS_CERTAINTY = 0.8


@dataclass(frozen=True, eq=False)
class Beats(Result):
    """Times in seconds, an entry per beat, shared by all leads. NaN marks an absent wave.

    `qrs_on`, `r_peak` and `qrs_off` are always present. `p_waves` is (waves, 2), the onset and
    end of every P wave, those that no QRS follows included. `typical` marks the beats that share
    the dominant QRS shape. `certainty` gives, from 0 to 1, the delineator's confidence in the
    "p", "qrs" and "t" waves, or in their absence.
    """

    p_on: np.ndarray
    p_off: np.ndarray
    qrs_on: np.ndarray
    r_peak: np.ndarray
    qrs_off: np.ndarray
    t_off: np.ndarray
    p_waves: np.ndarray
    typical: np.ndarray
    certainty: dict[str, float]
    provenance: Provenance | None = None

    def __len__(self) -> int:
        return len(self.r_peak)

    @property
    def is_reliable(self) -> bool:
        return len(self) >= 2 and self.certainty["qrs"] >= _MIN_QRS_CERTAINTY

    def crop(self, start_s: float, stop_s: float) -> Beats:
        """Keep the beats with a QRS in the interval, timed from `start_s`; cut waves are NaN."""
        is_inside = (self.qrs_on > start_s) & (self.qrs_off < stop_s)
        times = {name: getattr(self, name)[is_inside] - start_s for name in BOUNDARIES}
        times["p_off"][times["p_on"] < 0] = np.nan
        times["p_on"][times["p_on"] < 0] = np.nan
        times["t_off"][times["t_off"] > stop_s - start_s] = np.nan
        is_complete = (self.p_waves[:, 0] >= start_s) & (self.p_waves[:, 1] <= stop_s)
        typical = self.typical[is_inside]
        typical |= not typical.any()
        return replace(self, **times, p_waves=self.p_waves[is_complete] - start_s, typical=typical)

    def to_frame(self) -> pd.DataFrame:
        """A row per beat, in seconds."""
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in BOUNDARIES})
