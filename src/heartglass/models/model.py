"""`Model`: a network with the preprocessing and postprocessing that its card specifies."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, islice
from operator import attrgetter, length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from heartglass.arrays import expit, softmax
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.ecg.leads import ANY, build_derivation_matrix, resolve_any_lead
from heartglass.ecg.scale import find_scale_problem
from heartglass.errors import HeartglassError, check_choice
from heartglass.files import PathLike
from heartglass.models import preprocessing
from heartglass.models.card import Card
from heartglass.models.covariates import TabularSource, build_tabular_inputs, read_covariate_table
from heartglass.models.masks import fill_masked_samples
from heartglass.models.serialization import write_model_directory
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.network import Network, compile_for_job, map_threaded

if TYPE_CHECKING:
    import pandas as pd

_SAMPLES_PER_BATCH = 1 << 19
_BATCH_KEY = attrgetter("fs", "leads", "samples")


@dataclass(frozen=True, eq=False)
class Model:
    """Scores are logits for a classifier, and in the model's own unit for `values`."""

    network: Network
    card: Card

    def __repr__(self) -> str:
        card = self.card
        return (
            f"Model({card.name}; {len(card.leads)} leads, {card.seconds:g} s at {card.fs:g} Hz; "
            f"{len(card.labels)} labels)"
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    @property
    def is_classifier(self) -> bool:
        return self.card.outputs != "values"

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the weights and the card."""
        text = self.network.digest + self.card.model_dump_json()
        return hashlib.sha256(text.encode()).hexdigest()

    def index(self, label: str) -> int:
        check_choice("target", label, self.labels)
        return self.labels.index(label)

    def threshold(self, label: str) -> float | None:
        """The decision threshold of `label`: the card's, or 0.5 for a calibrated classifier."""
        has_default = self.is_classifier and label not in self.card.uncalibrated
        return self.card.thresholds.get(label, 0.5 if has_default else None)

    def to_outputs(self, scores: np.ndarray) -> np.ndarray:
        """Convert scores to user-facing outputs, which are probabilities for a classifier."""
        return expit(scores) if self.is_classifier else scores

    def to_scores(self, outputs: np.ndarray) -> np.ndarray:
        from scipy.special import logit

        return logit(np.clip(outputs, 1e-7, 1 - 1e-7)) if self.is_classifier else outputs

    def fill_masked(self, ecg: Ecg) -> Ecg:
        """`ecg` with zeros for invalid samples and absent leads, if the card accepts masks."""
        return fill_masked_samples(ecg) if self.card.accepts_masks else ecg

    def condition_signals(self, signals: np.ndarray, fs: float, leads: Sequence[str]) -> np.ndarray:
        """Resample, filter, derive leads and convert units of (..., leads, samples) in mV.

        All steps are linear, so masking methods apply them once per part, not once per mask.
        """
        filtered = self.filter(signals, fs)
        return self.compute_lead_matrix(leads) @ filtered

    def filter(self, signals: np.ndarray, fs: float) -> np.ndarray:
        """Resample and filter each row of (..., samples): the temporal part of conditioning."""
        card = self.card
        preprocessing.check_record(card, signals.shape[-1], fs)
        return preprocessing.apply_card_filters(
            card, preprocessing.resample_for_card(card, signals, fs)
        )

    def compute_lead_matrix(self, leads: Sequence[str]) -> np.ndarray:
        """The matrix (the card's leads, `leads`) that derives leads and converts the unit."""
        return build_derivation_matrix(leads, self.card.leads) / self.card.millivolts_per_unit

    def split_windows(self, samples: int) -> list[slice]:
        """Windows that cover a conditioned signal: at the card's stride, or else the fewest."""
        card = self.card
        min_seconds = card.min_seconds or card.seconds
        if samples < round(min_seconds * card.fs):
            raise HeartglassError(
                f"the ECG lasts {samples / card.fs:g} s, but the model needs {min_seconds:g} s or "
                "more. Use a longer recording, and check its sampling rate."
            )
        if samples <= card.samples:
            return [slice(0, samples)]
        width = card.samples
        starts = np.linspace(0, samples - width, -(-samples // width)).round().astype(int)
        if card.stride_seconds:
            stride = max(1, round(card.stride_seconds * card.fs))
            starts = np.append(np.arange(0, samples - width, stride), samples - width)
        return [slice(start, start + width) for start in starts]

    def build_inputs(self, windows: np.ndarray, ecgs: TabularSource) -> tuple[np.ndarray, ...]:
        """The network's inputs for conditioned windows (batch, leads, samples)."""
        return self.arrange_inputs(preprocessing.normalize_windows(self.card, windows), ecgs)

    def arrange_inputs(self, normalized: np.ndarray, ecgs: TabularSource) -> tuple[np.ndarray, ...]:
        """`build_inputs` for windows that are already normalized."""
        signal = preprocessing.apply_layout(self.card, normalized)
        inputs = (signal, *build_tabular_inputs(self.card, ecgs, len(normalized)))
        return tuple(np.ascontiguousarray(item, np.float32) for item in inputs)

    def decode_output(self, raw: np.ndarray) -> np.ndarray:
        """Convert the network's raw output to scores (batch, labels)."""
        raw = np.reshape(raw, (-1, len(self.labels)))
        if np.isnan(raw).any() or (not self.is_classifier and np.isinf(raw).any()):
            raise HeartglassError(
                "the network returned NaN or infinity. If it divides by the signal's spread, it "
                'fails on a flat lead: take that step out and wrap it with normalise="per-lead".'
            )
        if not self.card.softmax:
            return self.to_scores(raw) if self.card.outputs == "probabilities" else raw
        # One-vs-rest log-odds, whose sigmoid equals the softmax. Summing the other
        # probabilities avoids the cancellation in 1 - p.
        probabilities = raw.astype(float)
        if self.card.outputs == "logits":
            probabilities = softmax(probabilities, axis=1)
        probabilities = np.maximum(probabilities, np.finfo(float).tiny)
        others = probabilities @ (1 - np.eye(len(self.labels)))
        return (np.log(probabilities) - np.log(others)).astype(np.float32)

    def aggregate_windows(self, scores: np.ndarray) -> np.ndarray:
        """Aggregate window scores (windows, batch, labels) to record scores (batch, labels)."""
        if len(scores) == 1:
            return np.asarray(scores[0])
        if self.card.pooling == "mean" and self.is_classifier:
            from scipy.special import log_expit, logsumexp

            positive, negative = (logsumexp(log_expit(x), axis=0) for x in (scores, -scores))
            return np.asarray(positive - negative)
        rules = np.array([self.get_pooling_rule(label) for label in self.labels])
        extremes = np.where(rules == "min", scores.min(axis=0), scores.max(axis=0))
        return np.where(rules == "mean", scores.mean(axis=0), extremes)

    def get_pooling_rule(self, label: str) -> Literal["min", "max", "mean"]:
        """Which of a record's windows determine the score of `label`."""
        card = self.card
        if card.pooling:
            return "max" if card.pooling == "max" else "mean"
        if not self.is_classifier or label in card.persistent_labels:
            return "mean"
        return "min" if label in card.normal_labels else "max"

    def evaluate(self, conditioned: np.ndarray, ecgs: TabularSource) -> np.ndarray:
        """Scores (batch, labels) of conditioned signals (batch, leads, samples).

        `ecgs` gives age and sex to a model that takes them: one per signal, or one for all.
        """
        window_inputs = (
            self.build_inputs(conditioned[..., w], ecgs)
            for w in self.split_windows(conditioned.shape[-1])
        )
        return self.aggregate_windows(
            np.stack([self.decode_output(self.network(*inputs)) for inputs in window_inputs])
        )

    def compile_for_job(
        self, conditioned: np.ndarray, ecgs: TabularSource, row_count: int
    ) -> Model:
        """This model, compiled if scoring `row_count` such signals amortizes the cost."""
        windows = self.split_windows(conditioned.shape[-1])
        example = self.build_inputs(conditioned[:1, :, windows[0]], ecgs[:1])
        return replace(
            self, network=compile_for_job(self.network, example, row_count * len(windows))
        )

    def iter_batches(self, ecgs: Ecg | Iterable[Ecg]) -> Iterator[tuple[np.ndarray, list[Ecg]]]:
        """Yield batches of conditioned signals with their ECGs, in order and in bounded memory."""
        for (fs, leads, samples), group in groupby(
            map(self.fill_masked, iter_ecgs(ecgs)), _BATCH_KEY
        ):
            batch_size = max(1, _SAMPLES_PER_BATCH // (samples * len(leads)))
            while batch := list(islice(group, batch_size)):
                yield (
                    np.stack(
                        [
                            self.condition_signals(interpolate_gaps(e.signal), fs, leads)
                            for e in batch
                        ]
                    ),
                    batch,
                )

    def scores(self, ecgs: Ecg | Iterable[Ecg], *, tabular: Any = None) -> np.ndarray:
        """Scores (ECGs, labels). An iterator is consumed lazily, unless `tabular` is given.

        `tabular` replaces tabular inputs by name, with a value or a column of one value per ECG.
        """
        return self._score_selected(ecgs, tabular, lambda index, ecg: True)

    def _score_selected(
        self, ecgs: Ecg | Iterable[Ecg], tabular: Any, is_selected: Callable[[int, Ecg], bool]
    ) -> np.ndarray:
        table, expected_count = None, length_hint(ecgs)
        selected: Iterable[Ecg]
        if tabular is None:
            selected = (x for index, x in enumerate(iter_ecgs(ecgs)) if is_selected(index, x))
        else:
            ecgs = list(iter_ecgs(ecgs))
            rows = [index for index, x in enumerate(ecgs) if is_selected(index, x)]
            table = read_covariate_table(self.card, ecgs, tabular)[rows]
            selected = [ecgs[row] for row in rows]
        empty = np.empty((0, len(self.labels)), np.float32)
        jobs = self._iter_jobs(selected, table, expected_count)
        return np.concatenate([empty, *map_threaded(jobs)])

    def _iter_jobs(
        self, ecgs: Ecg | Iterable[Ecg], table: np.ndarray | None, expected_count: int
    ) -> Iterator[Callable[[], np.ndarray]]:
        row_count = 0
        for conditioned, batch in self.iter_batches(ecgs):
            row_count += len(batch)
            source = batch if table is None else table[row_count - len(batch) : row_count]
            model = self.compile_for_job(conditioned, source, max(row_count, expected_count))
            job = partial(model.evaluate, conditioned, source)
            # Only ONNX Runtime is known to be thread-safe; other networks run on this thread.
            yield job if isinstance(model.network, OnnxNetwork) else job().copy

    def predict(
        self, ecgs: Ecg | Iterable[Ecg], *, tabular: Any = None, check_input: bool = True
    ) -> pd.DataFrame:
        """A row per ECG and a column per label.

        With `check_input`, a signal that is flat, missing or not in mV gets a row of NaN and a
        warning, or raises if no ECG is usable. This is not the full quality gate.
        """
        import pandas as pd

        card, problems = self.card, dict[int, str]()

        def is_usable(index: int, ecg: Ecg) -> bool:
            leads = [resolve_any_lead(ecg.leads) if x == ANY else x for x in card.leads]
            if check_input and (
                problem := find_scale_problem(ecg, leads, accepts_masks=card.accepts_masks)
            ):
                # A wrong duration or rate raises, as it does for a usable signal.
                preprocessing.check_record(card, ecg.samples, ecg.fs)
                self.split_windows(round(ecg.seconds * card.fs))
                problems[index] = problem
            return index not in problems

        outputs = self.to_outputs(self._score_selected(ecgs, tabular, is_usable))
        if problems:
            index, problem = next(iter(problems.items()))
            message = f"no prediction for {len(problems)} of {len(problems) + len(outputs)} ECGs. "
            message += f"At index {index}, {problem}. Pass signals in mV."
            if not len(outputs):
                raise HeartglassError(message)
            warnings.warn(message, stacklevel=2)
            outputs = np.insert(outputs, list(problems) - np.arange(len(problems)), np.nan, axis=0)
        return pd.DataFrame(outputs, columns=list(self.labels))

    def save(self, folder: PathLike) -> Path:
        """Write a model directory, which `load_model` and `--model` read."""
        return write_model_directory(self, folder)


def iter_ecgs(ecgs: Ecg | Iterable[Ecg]) -> Iterator[Ecg]:
    """Iterate over one ECG or an iterable of ECGs. Any other type raises an error."""
    is_iterable = isinstance(ecgs, Iterable) and not isinstance(ecgs, str)
    for ecg in ecgs if is_iterable else [ecgs]:  # type: ignore[union-attr]
        if not isinstance(ecg, Ecg):
            raise HeartglassError(
                f"expected an Ecg; got {type(ecg).__name__}. "
                "Make one with hg.read(path) or hg.Ecg(signal, fs, leads)."
            )
        yield ecg
