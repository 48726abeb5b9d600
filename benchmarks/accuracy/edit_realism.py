"""AUROC of a network that tells edited ECGs from natural ones with the same measurement.

0.5 is indistinguishable. The networks train on PTB-XL folds 1-7 and are scored on folds 8-9, with
one ECG per patient. There are three designs:

- swapped: an ECG in the extreme 12% of a measurement and one in the opposite 60% exchange their
  values. Both classes thus have the same patients and the same values. The network also reads the
  signal's slope on a logarithmic scale, which exposes straight segments and changes of the noise.
- sham: as swapped, but each timing edit is then reverted, so only its artefacts remain.
- diagnosis: natural ECGs with a diagnosis against other patients' ECGs edited to the same value.
  Whatever else distinguishes the patients with that disease also raises this AUROC.
"""

from contextlib import suppress
from functools import cache, partial
from itertools import islice

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.planted.examples import Example, Task
from heartglass.datasets.layouts import ptbxl
from heartglass.ecg.leads import CHEST
from heartglass.edits.editing import EDITS, apply_edit, apply_sham, get_current_value
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.stats.roc import compute_auroc

# For each edit: the sign of its extreme values, and for a shape its amplitude and leads.
SWAPS = {
    **dict.fromkeys(("pr", "qrs", "qtc", "rate", "rhythm"), (1, None, ())),
    "axis": (-1, None, ()),
    "p_wave": (1, "p", ("II",)),
    "qrs_shape": (1, "qrs", CHEST),
    "q_wave": (1, "q", ("aVF",)),
    "r_wave": (-1, "r", CHEST[:4]),
    "s_wave": (1, "s", CHEST[:4]),
    "st": (-1, "st_60", CHEST[3:]),
    "t_wave": (-1, "t", CHEST[3:]),
}
SHAMS = [name for name in SWAPS if EDITS[name].kind == "timing"]
# For each edit: the PTB-XL statement, and the range of its measurement or the value to insert.
DIAGNOSES = {
    "pr": ("1AVB", (205, 320)),
    "qrs": ("IVCD", (110, 160)),
    "rate": ("STACH", (100, 140)),
    "axis": ("LAFB", (-90, -30)),
    "delta_wave": ("WPW", 45),
    "flutter": ("AFLT", 280),
    "ectopic_beat": ("PVC", 5),
}
_POOL_SIZES, _PAIR_COUNTS = (1000, 400), (150, 60)
_EXTREME_FRACTION, _PARTNER_FRACTION = 0.12, 0.6
_FACTOR_EDITS = ("p_wave", "qrs_shape", "t_wave")
_RESOLUTION_MV, _SLOPE_SCALE_MV = 0.005, 0.01


@cache
def load_trace(path):
    with suppress(InfeasibleEditError):
        return Trace.from_ecg(hg.read(path))


def _iter_traces(paths):
    return filter(None, map(load_trace, paths))


def _measure_values(trace, name):
    """Return the measurement that the edit sets, by lead for a shape; NaN if there is none."""
    _, field, leads = SWAPS[name]
    values = [getattr(trace.measurements.leads.get(lead), field, None) for lead in leads]
    return np.array(values or [get_current_value(trace, name)], float)


def _set_values(trace, name, values):
    leads = SWAPS[name][2]
    if name in _FACTOR_EDITS:
        values = values / _measure_values(trace, name)
    if not leads or name == "p_wave":
        return apply_edit(trace, name, values[0])
    edited = [apply_edit(trace, name, x, leads=[k]) for k, x in zip(leads, values, strict=True)]
    original = trace.independent_ecg.signal
    return trace.add_signal(sum(x.independent_ecg.signal - original for x in edited))


def _apply_sham(trace, name, values):
    return apply_sham(trace, name, values[0], seed=len(trace.beats))


def build_swapped_examples(table, name, pool_size, set_values=_set_values):
    is_sinus = table["scp_codes"].str.contains("'(?:SR|STACH|SBRAD|SARRH)'")
    paths = table["path"][is_sinus].sample(frac=1, random_state=0)
    values = {x: _measure_values(x, name) for x in islice(_iter_traces(paths), pool_size)}
    ranked = [trace for trace in values if np.isfinite(values[trace]).all()]
    ranked.sort(key=lambda trace: -SWAPS[name][0] * values[trace].mean())
    extremes = ranked[: round(_EXTREME_FRACTION * len(ranked))]
    partners = np.random.default_rng(0).permutation(round(_PARTNER_FRACTION * len(ranked)))
    examples = []
    for first, index in zip(extremes, partners, strict=False):
        second = ranked[-1 - index]
        with suppress(InfeasibleEditError):
            edited = (
                set_values(first, name, values[second]),
                set_values(second, name, values[first]),
            )
            examples += [Example(x.ecg, 1) for x in edited]
            examples += [Example(x.ecg, 0) for x in (first, second)]
    return examples


def build_diagnosis_examples(table, name, pair_count):
    code, setting = DIAGNOSES[name]
    has_code = table["scp_codes"].str.contains(f"'{code}'")
    # Sources are sinus ECGs that are not normal either, so that health does not reveal the class.
    is_source = table["scp_codes"].str.contains("'SR'") & ~table["scp_codes"].str.contains("NORM")
    sources, examples = _iter_traces(table["path"][is_source & ~has_code]), []
    for natural in _iter_traces(table["path"][has_code]):
        if isinstance(setting, tuple):
            (low, high), value = setting, get_current_value(natural, name)
            if value is None or not low <= value <= high:
                continue
            source = next(
                x for x in sources if not low <= (get_current_value(x, name) or low) <= high
            )
        elif name == "ectopic_beat" and np.sum(~natural.beats.typical) != 1:
            continue
        else:
            source, value = next(sources), setting
            if name == "ectopic_beat":
                value = natural.beats.r_peak[~natural.beats.typical][0]
        with suppress(InfeasibleEditError):
            examples += [Example(apply_edit(source, name, value).ecg, 1), Example(natural.ecg, 0)]
        if len(examples) == 2 * pair_count:
            break
    return examples


def score_discriminator(train, test, *, reads_slope):
    import torch

    from benchmarks.planted.training import stack_signals, train_network

    def build_inputs(examples):
        # Natural ECGs are quantized, which must not reveal the class.
        quantize = lambda x: x.with_signal((x.signal / _RESOLUTION_MV).round() * _RESOLUTION_MV)  # noqa: E731
        signals = stack_signals([Example(quantize(x.ecg), x.value) for x in examples])
        slopes = np.diff(signals, prepend=signals[..., :1]) / _SLOPE_SCALE_MV
        return np.hstack([signals, 0.2 * np.arcsinh(slopes)]) if reads_slope else signals

    net = train_network(Task(list), build_inputs(train), [x.value for x in train], 0)
    with torch.no_grad():
        scores = net.eval()(torch.from_numpy(build_inputs(test)))[:, 0].numpy()
    return round(float(compute_auroc(np.array([x.value for x in test]), scores)), 2)


def run_benchmark(data, swaps=SWAPS, shams=SHAMS, diagnoses=DIAGNOSES, folds=(range(1, 8), (8, 9))):
    table = ptbxl.read_record_table(data / "ptbxl").drop_duplicates("patient")
    splits, rows = [table[table["fold"].isin(numbers)] for numbers in folds], {}
    for design, names, build_examples, sizes in (
        ("swapped", swaps, build_swapped_examples, _POOL_SIZES),
        ("sham", shams, partial(build_swapped_examples, set_values=_apply_sham), _POOL_SIZES),
        ("diagnosis", diagnoses, build_diagnosis_examples, _PAIR_COUNTS),
    ):
        for name in names:
            train, test = map(build_examples, splits, [name] * 2, sizes, strict=True)
            auroc = score_discriminator(train, test, reads_slope=design != "diagnosis")
            rows.setdefault(name, {}).update({design: auroc, f"{design}, test ECGs": len(test)})
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("edit")
