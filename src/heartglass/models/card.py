"""The model card: a network's input preprocessing, output interpretation and metadata."""

import math
import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from heartglass.ecg.leads import normalize_lead_name
from heartglass.errors import HeartglassError, check_choice
from heartglass.formats.channel_names import parse_voltage_unit
from heartglass.stats.intervals import Interval

# The axes of the network's input: N the batch, C the leads, T time, and 1 an axis of length one.
Layout = Literal["NCT", "NTC", "NT", "N1TC", "N1CT", "NC1T", "NCT1", "NTC1"]
MEASURED_COVARIATES = ("heart_rate", "atrial_rate", "pr", "qrs", "qt", "qtc", "qtc_bazett", "axis")
ECG_COVARIATES = ("age", "male", "female", *MEASURED_COVARIATES)

_DIAGNOSTIC_FS_HZ = 100
_DEFAULT_MAX_SECONDS = 600
# The most windows that may contain one sample.
_MAX_OVERLAP = 100


def _is_none(value: object) -> bool:
    return value is None


def _check_interval(interval: Interval) -> Interval:
    if any(map(math.isnan, astuple(interval))):
        raise ValueError(f"an interval needs `value`, `low` and `high`; got {interval!r}")
    return interval


_CompleteInterval = Annotated[Interval, AfterValidator(_check_interval)]


class LabelRecord(BaseModel):
    """One label's case count in each split, and its test-set metrics."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    train: int
    development: int
    test: int
    auroc: _CompleteInterval | None = None
    sensitivity: _CompleteInterval | None = None
    ppv: _CompleteInterval | None = None


class StatementRecord(BaseModel):
    """How well a report's statement agrees with one test set's label."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    cases: int
    sensitivity: float
    ppv: float
    f1: float


class TrainingData(BaseModel):
    """Data used to fit the weights, calibration or thresholds, which an audit excludes.

    A known dataset is named with its `folds`. `ecgs` and `patients` are one-way hashes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")
    dataset: str
    folds: tuple[int, ...] = ()
    ecgs: tuple[str, ...] = ()
    patients: tuple[str, ...] = ()


class Covariate(BaseModel):
    """One column of a network's second, tabular input, fed as (value - mean) / sd."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    name: str
    mean: float = 0
    sd: float = Field(default=1, gt=0)
    # Used when the ECG lacks the value. If None, such an ECG raises an error.
    default: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _coerce_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.name not in ECG_COVARIATES and self.default is None:
            raise ValueError(
                f"an ECG gives {', '.join(ECG_COVARIATES)}, but not {self.name!r}; for a fixed "
                f'value write {{"name": "{self.name}", "default": ...}}'
            )
        return self


class Card(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    name: str = "model"
    description: str = ""

    fs: float = Field(gt=0)
    seconds: float = Field(gt=0)
    # Set if the network accepts any duration from `min_seconds` to `seconds`.
    min_seconds: float | None = Field(default=None, gt=0)
    # Override the defaults of `max_duration_s` and `min_rate_hz`.
    max_seconds: float | None = Field(default=None, gt=0)
    min_fs: float | None = Field(default=None, gt=0)
    leads: tuple[str, ...] = Field(min_length=1)
    # The voltage of an input of 1: a unit, or a step size such as "4.88uV".
    unit: str = "mV"
    layout: Layout = "NCT"

    baseline_seconds: float | None = Field(default=None, gt=0)
    # Zero-phase Butterworth filters and a notch, at the model's rate.
    highpass_hz: float | None = Field(default=None, gt=0)
    lowpass_hz: float | None = Field(default=None, gt=0)
    notch_hz: float | None = Field(default=None, gt=0)
    filter_order: int = Field(default=2, ge=1, le=10)
    # A z-score of each window, then a fixed (x - mean) / sd with a scalar or one value per lead.
    normalise: Literal["per-lead", "per-record"] | None = None
    mean: float | tuple[float, ...] = 0.0
    sd: float | tuple[float, ...] = 1.0
    tabular: tuple[Covariate, ...] = ()

    labels: tuple[str, ...] = Field(min_length=1)
    outputs: Literal["logits", "probabilities", "values"] = "logits"
    # The labels are mutually exclusive: probabilities come from a softmax, not a sigmoid.
    softmax: bool = False
    thresholds: dict[str, float] = {}
    # Labels aggregated over windows by minimum; all others are aggregated by maximum.
    normal_labels: tuple[str, ...] = ()
    # Labels with too few cases to validate: `predict` returns them, reports omit them.
    unvalidated: tuple[str, ...] = ()
    performance: dict[str, _CompleteInterval] = {}
    label_records: dict[str, LabelRecord] = {}
    trained_on: tuple[TrainingData, ...] = ()

    # Fields added since format version 1 are left out at their default, which keeps old digests.
    # The network was trained with zeros for invalid samples and absent leads; see `masks.py`.
    accepts_masks: bool = Field(default=False, exclude_if=operator.not_)
    # Labels aggregated over windows by mean: a finding in every beat, unlike an ectopic beat.
    persistent_labels: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    # The ages in years for which reports use the model.
    min_age: float | None = Field(default=None, ge=0, exclude_if=_is_none)
    max_age: float | None = Field(default=None, ge=0, exclude_if=_is_none)
    # Resample to `decimation * fs`, then keep every n-th sample with no anti-aliasing filter.
    decimation: int | None = Field(default=None, ge=2, le=20, exclude_if=_is_none)
    # The widths of successive running medians, whose result is subtracted from each window.
    median_baseline_samples: tuple[int, ...] = Field(default=(), exclude_if=operator.not_)
    # Bounds in `unit`, each a scalar or one value per lead.
    clip_min: float | tuple[float, ...] | None = Field(default=None, exclude_if=_is_none)
    clip_max: float | tuple[float, ...] | None = Field(default=None, exclude_if=_is_none)
    # Where zeros extend a record of `min_seconds` or more to `seconds`.
    padding: Literal["both", "start", "end"] | None = Field(default=None, exclude_if=_is_none)
    stride_seconds: float | None = Field(default=None, gt=0, exclude_if=_is_none)
    # Aggregates every label over windows alike, overriding `normal_labels` and `persistent_labels`.
    pooling: Literal["max", "mean", "mean-logit"] | None = Field(default=None, exclude_if=_is_none)
    label_descriptions: dict[str, str] = Field(default={}, exclude_if=operator.not_)
    # By test set and statement code. Unlike `label_records`, these include the report's rules.
    statement_records: dict[str, dict[str, StatementRecord]] = Field(
        default={}, exclude_if=operator.not_
    )
    # Labels whose output ranks ECGs but is no probability, so that 0.5 is no default threshold.
    uncalibrated: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    exclusions: tuple[Literal["paced", "poor-quality"], ...] = Field(
        default=(), exclude_if=operator.not_
    )

    @property
    def millivolts_per_unit(self) -> float:
        return parse_voltage_unit(self.unit) or math.nan

    @property
    def is_variable_length(self) -> bool:
        """Whether the network itself receives inputs of different lengths."""
        return bool(self.min_seconds and not self.padding)

    @property
    def samples(self) -> int:
        return round(self.fs * self.seconds)

    @property
    def max_duration_s(self) -> float:
        """The maximum duration. The false-positive rate grows with the number of windows."""
        return self.max_seconds or max(_DEFAULT_MAX_SECONDS, 2 * self.seconds)

    @property
    def min_rate_hz(self) -> float:
        """The minimum sampling rate. Upsampling cannot restore an undersampled QRS."""
        return self.min_fs or min(self.fs / 2, _DIAGNOSTIC_FS_HZ)

    @model_validator(mode="before")
    @classmethod
    def _set_padding_limit(cls, fields: Any) -> Any:
        """By default, at most half of a padded input is zeros."""
        if isinstance(fields, Mapping) and fields.get("padding") and not fields.get("min_seconds"):
            seconds = fields.get("seconds")
            return {**fields, "min_seconds": seconds / 2 if isinstance(seconds, Real) else None}
        return fields

    @field_validator("unit")
    @classmethod
    def _check_unit(cls, unit: str) -> str:
        if parse_voltage_unit(unit) is None:
            raise ValueError("must be 'mV', 'uV', 'V' or a step size such as '4.88uV'")
        return unit

    @field_validator("leads", "labels", mode="before")
    @classmethod
    def _coerce_sequence(cls, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            raise ValueError("a set has no order; pass a list in the network's order")
        return [value] if isinstance(value, str) else value

    @field_validator("leads")
    @classmethod
    def _normalize_leads(cls, leads: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(normalize_lead_name, leads))

    @model_validator(mode="after")
    def _check_signal_fields(self) -> Self:
        if self.samples < 2:
            raise ValueError(f"fs * seconds must be at least 2 samples; got {self.samples}")
        if not (self.min_seconds or 0) <= self.seconds <= self.max_duration_s:
            raise ValueError(
                f"seconds must be between min_seconds and max_seconds; got {self.seconds:g}"
            )
        if self.layout == "NT" and len(self.leads) > 1:
            raise ValueError(f"layout NT holds one lead, but there are {len(self.leads)}")
        for name in ("highpass_hz", "lowpass_hz", "notch_hz"):
            if (getattr(self, name) or 0) >= self.fs / 2:
                raise ValueError(f"{name} must be under half of fs, that is {self.fs / 2:g} Hz")
        if self.lowpass_hz and (self.highpass_hz or 0) >= self.lowpass_hz:
            raise ValueError(f"highpass_hz must be under lowpass_hz, {self.lowpass_hz:g} Hz")
        for name in ("mean", "sd", "clip_min", "clip_max"):
            values = getattr(self, name)
            if isinstance(values, tuple) and len(values) != len(self.leads):
                raise ValueError(f"{name} must be a scalar or have {len(self.leads)} values")
        if min(self.sd if isinstance(self.sd, tuple) else [self.sd]) <= 0:
            raise ValueError(f"sd must be above 0; got {self.sd}")
        return self

    @model_validator(mode="after")
    def _check_window_fields(self) -> Self:
        low, high = self.clip_min, self.clip_max
        if low is not None and high is not None and np.greater_equal(low, high).any():
            raise ValueError("clip_min must be under clip_max in every lead")
        widths = self.median_baseline_samples
        if not all(width % 2 and 3 <= width <= self.samples for width in widths):
            raise ValueError(
                f"median_baseline_samples must be odd, from 3 to {self.samples}; got {widths}"
            )
        if not self.seconds / _MAX_OVERLAP <= (self.stride_seconds or self.seconds) <= self.seconds:
            raise ValueError(
                f"stride_seconds must be from {self.seconds / _MAX_OVERLAP:g} to "
                f"{self.seconds:g}; got {self.stride_seconds:g}"
            )
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in ("leads", "labels"):
            if duplicates := [
                key for key, count in Counter(getattr(self, name)).items() if count > 1
            ]:
                raise ValueError(f"{name} lists {', '.join(duplicates)} more than once")
        for name in (
            *("thresholds", "normal_labels", "persistent_labels", "unvalidated"),
            *("uncalibrated", "label_descriptions"),
        ):
            if unknown := [key for key in getattr(self, name) if key not in self.labels]:
                raise ValueError(f"{name} names {', '.join(unknown)}, which labels does not")
        if self.softmax and (self.outputs == "values" or len(self.labels) < 2):
            raise ValueError("softmax needs a classifier with at least 2 labels")
        if self.outputs != "values" and not all(0 <= p <= 1 for p in self.thresholds.values()):
            raise ValueError("a classifier's thresholds are probabilities, from 0 to 1")
        return self


def make_card(fields: Mapping[str, Any]) -> Card:
    """Validate `fields` as a `Card`, and report all validation errors in one message."""
    for name in fields:
        check_choice("a card field", name, Card.model_fields)
    try:
        return Card.model_validate(fields)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            message = detail["msg"].removeprefix("Value error, ")
            if detail["loc"]:
                received = "" if detail["type"] == "missing" else f" (got {detail['input']!r:.60})"
                message = f"{detail['loc'][0]}: {message}{received}"
            messages.append(message)
        raise HeartglassError("; ".join(messages) + ".") from error
