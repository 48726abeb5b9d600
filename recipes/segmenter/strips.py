"""Training strips for the segmenter, from each source of labels.

A strip is (4, samples) at the segmenter's input rate: one lead in mV, then the P, QRS and ST-T
masks, which are NaN where the source does not say.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from heartglass.datasets.layouts import ptbxl
from heartglass.ecg import Ecg
from heartglass.ecg.filters import resample
from heartglass.formats import read
from heartglass.runtime import Network
from heartglass.waves.segmenter import INPUT_FS, QRS, P
from recipes.datasets import mitdb
from recipes.datasets.wave_annotations import WaveAnnotations, read_ludb_record, read_qtdb_record


def _rasterize_spans(spans: np.ndarray, samples: int) -> np.ndarray:
    """The fraction of each sample that lies inside the (onset, end) spans."""
    mask = np.zeros(samples, np.float32)
    for onset, end in spans[~np.isnan(spans).any(axis=1)] * INPUT_FS:
        near = np.arange(max(int(onset), 0), min(int(end) + 2, samples))
        mask[near] += np.clip(np.minimum(near - onset, end - near) + 0.5, 0, 1)
    return np.minimum(mask, 1)


def _build_wave_masks(
    waves: WaveAnnotations, samples: int, *, longest_rr_s: float = np.inf
) -> np.ndarray:
    """Masks that are known from the first mark to the last, except across unmarked beats."""
    p, qrs, t = waves["p"], waves["qrs"], waves["t"]
    before_t = np.searchsorted(qrs[:, 1], t[:, 1]) - 1
    st_t = np.stack([qrs[before_t, 2], t[:, 2]], axis=1)[before_t >= 0]
    masks = np.stack([_rasterize_spans(spans, samples) for spans in (p[:, ::2], qrs[:, ::2], st_t)])

    times = np.sort(np.concatenate([p, qrs, t]), axis=None)
    times = times[~np.isnan(times)]
    unknown = [(-1.0, times[0] - 0.02), (times[-1] + 0.01, samples / INPUT_FS)]
    for beat in np.flatnonzero(np.diff(qrs[:, 1]) > longest_rr_s):
        between = times[(times >= qrs[beat, 1]) & (times <= qrs[beat + 1, 1])]
        widest = np.diff(between).argmax()
        unknown.append((between[widest] + 0.03, between[widest + 1] - 0.03))
    for wave in (p, qrs):
        unknown += [(peak - 0.1, peak + 0.1) for peak in wave[np.isnan(wave).any(axis=1), 1]]
    masks[:, _rasterize_spans(np.array(unknown), samples) > 0] = np.nan
    return masks


def _resample_leads(ecg: Ecg) -> np.ndarray:
    return resample(ecg.signal, ecg.fs, INPUT_FS)


def load_ludb_strips(directory: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    for number in numbers:
        ecg, waves = read_ludb_record(directory, number)
        for name, lead in zip(ecg.leads, _resample_leads(ecg), strict=True):
            if len(waves[name]["qrs"]) > 2:
                yield np.vstack([lead, _build_wave_masks(waves[name], len(lead))])


def load_qtdb_strips(directory: Path) -> Iterator[np.ndarray]:
    for path in sorted(directory.glob("*.q1c")):
        if path.stem in {f"sel{number}" for number in mitdb.DS2}:
            continue
        ecg, waves = read_qtdb_record(directory, path.stem)
        longest_rr_s = min(1.4 * np.percentile(np.diff(waves["qrs"][:, 1]), 25), 1.8)
        for lead in _resample_leads(ecg):
            masks = _build_wave_masks(waves, len(lead), longest_rr_s=longest_rr_s)
            known = np.flatnonzero(~np.isnan(masks[QRS]))
            yield np.vstack([lead, masks])[:, max(known[0] - INPUT_FS, 0) : known[-1] + INPUT_FS]


def load_mitdb_strips(directory: Path) -> Iterator[np.ndarray]:
    """Only where the beats are, but with ectopy, tachycardia and real noise."""
    for number in mitdb.DS1:
        lead = _resample_leads(read(directory / f"{number}.hea"))[0]
        beats = mitdb.read_beat_times(directory, number)[:, None]
        masks = np.full((3, len(lead)), np.nan, np.float32)
        masks[QRS, _rasterize_spans(beats + np.array([-0.11, 0.13]), len(lead)) == 0] = 0
        masks[QRS, _rasterize_spans(beats + np.array([-0.012, 0.012]), len(lead)) > 0] = 1
        yield np.vstack([lead, masks])


def load_model_labelled_strips(
    directory: Path, network: Network, *, records: int
) -> Iterator[np.ndarray]:
    """PTB-XL leads, labelled by what `network` finds in all twelve together.

    Twelve leads see more than one, so this teaches the single-lead network. The record's rhythm
    statement overrules it on P waves. Half of the records have an unusual rhythm or conduction.
    """
    from heartglass.waves.delineation import delineate

    table = ptbxl.read_record_table(directory).query(f"fold <= {max(ptbxl.TRAIN_FOLDS)}")
    labels = ptbxl.read_label_table(directory, table)
    no_p = labels[["AFIB", "AFLT"]].any(axis=1)
    sinus = labels[["SR", "STACH", "SBRAD", "SARRH"]].any(axis=1) & ~no_p
    unusual = no_p | labels[["STACH", "1AVB", "CLBBB", "CRBBB", "PVC", "PACE"]].any(axis=1)
    rng = np.random.default_rng(0)
    selected = [rng.choice(table.index[kind], records // 2, False) for kind in (unusual, ~unusual)]
    for number in np.concatenate(selected):
        ecg = read(table.at[number, "path"])
        beats = delineate(ecg, network=network)
        if len(beats) < 5 or beats.certainty["qrs"] < 0.7:
            continue
        waves = {
            "p": np.empty((0, 3)) if no_p[number] else beats.p_waves[:, [0, 0, 1]],
            "qrs": np.stack([beats.qrs_on, beats.r_peak, beats.qrs_off], axis=1),
            "t": np.repeat(beats.t_off[~np.isnan(beats.t_off), None], 3, axis=1),
        }
        leads = _resample_leads(ecg)
        masks = _build_wave_masks(waves, leads.shape[1])
        if not no_p[number] and not (sinus[number] and np.isnan(beats.p_on).mean() < 0.25):
            masks[P] = np.nan
        # Mask the boundaries: only the cardiologists' annotations supervise those.
        for mask in masks:
            edges = np.flatnonzero(np.abs(np.diff(mask > 0.5))) / INPUT_FS
            mask[_rasterize_spans(edges[:, None] + np.array([-0.012, 0.016]), len(mask)) > 0] = (
                np.nan
            )
        for lead in rng.permutation(leads)[:4]:
            yield np.vstack([lead, masks])
