"""Finding an ECG among the named arrays of a NumPy, HDF5 or MATLAB file."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import can_be_ecg, parse_lead_name
from heartglass.formats.recording import RawChannel, RawRecording
from heartglass.parsing import MAX_CHANNELS, check_decompressed_size, check_sample_count
from heartglass.tables.cells import normalize_column_name

# Maps names to subtrees or to array-like objects (with `shape`, `dtype` and indexing).
VariableTree = Mapping[str, Any]
Variables = dict[tuple[str, ...], Any]

_METADATA_NAMES = {
    "fs": r"fs|sr|s?freq(uency)?|s?rate|hz|sampl(e|ing)(rate|freq(uency)?)(hz)?",
    "unit": r"units?",
    "leads": r"leads?|(lead|sig|signal|ch|channel)(names?|labels)|channels|desc",
    "age": r"age",
    "sex": r"sex|gender",
    "gain": r"gain",
    "zero": r"adczero",
    "sensor": r"sensor",
    "bits": r"resolution",
}
_METADATA_NAME = re.compile(
    "|".join(f"(?P<{field}>{names})" for field, names in _METADATA_NAMES.items())
)
_SIGNAL_NAME = re.compile(r"(ecg|ekg)s?(data|signals?)?|p?signals?|tracings?|waveforms?|data|val|x")
_NON_SIGNAL_NAME = re.compile(r"t|tm|times?(tamps?)?|.*(id|ids|index|peaks|labels)|y")
_HEADER_STRUCT_NAME = re.compile(r"header|hdr|heasig|info|meta(data)?", re.I)
_MIN_SAMPLES = 16
_MAX_LEADS_IN_STACK = 32
_MAX_DEPTH, _MAX_VARIABLES = 8, 1_000_000
_stack_cache: dict[object, Any] = {}


def extract_recording(tree: VariableTree, path: Path, member: str) -> RawRecording:
    """`member` is a variable name, an index into a stack of ECGs, or "name/index"."""
    prefix, stack_index = _parse_member(tree, member)
    variables = _collect_variables(tree, prefix)
    ecgs = _find_ecg_arrays(variables, prefix)
    if len(ecgs) != 1:
        raise HeartglassError(
            f"{len(ecgs)} of its arrays may be an ECG. Name one, as in {path.name}#ecg."
            if ecgs
            else "it holds no such array of samples. Save the ECG as numbers, a row for each lead."
        )
    ((key_path, arrays),) = ecgs.items()
    metadata = _collect_metadata(variables, key_path)
    rows = [row for array in arrays.values() for row in _read_lead_rows(array, stack_index, path)]
    names: list[Any] = list(arrays) if len(arrays) == len(rows) else [None] * len(rows)
    if len(arrays) == 1 and len(stated := _parse_strings(metadata.get("leads"))) == len(rows):
        names = stated
    units: list[Any] = _parse_strings(metadata.get("unit"))
    units = (
        units if len(units) == len(rows) else [units[0] if len(units) == 1 else None] * len(rows)
    )
    fs, rows = _parse_scalar(metadata.get("fs")), _apply_calibration(rows, metadata)
    return RawRecording(
        [RawChannel(n, row, fs, unit) for n, row, unit in zip(names, rows, units, strict=True)],
        _parse_scalar(metadata.get("age")),
        "".join(_parse_strings(metadata.get("sex"))),
    )


def _apply_calibration(rows: list[np.ndarray], metadata: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Apply the ADC zero and gain of an ecg-kit header, or the mid-scale zero of OpenSignals."""
    if "sensor" in metadata and (bits := _parse_scalar(metadata.get("bits"))):
        return [row - 2 ** (min(bits, 32) - 1) for row in rows]
    if "gain" in metadata and "zero" in metadata:
        gains, zeros = (np.broadcast_to(metadata[key], len(rows)) for key in ("gain", "zero"))
        return list((np.array(rows) - zeros[:, None]) / gains[:, None])
    return rows


def list_members(tree: VariableTree, path: Path) -> list[str]:
    """The member selector of each ECG, or an empty list if the file holds only one."""
    ecgs, members = _find_ecg_arrays(_collect_variables(tree, ()), ()), []
    for key_path, arrays in ecgs.items():
        name, array = "/".join(key_path) if len(ecgs) > 1 else "", next(iter(arrays.values()))
        if len(array.shape) == 3 and array.shape[0] > 1:
            check_decompressed_size(math.prod(array.shape), path)
            members += [f"{name}/{k}".lstrip("/") for k in range(array.shape[0])]
        elif name:
            members.append(name)
    return members


def load_with_cache(path: Path, name: str, load: Callable[[], Any]) -> Any:
    """Return `load()`, cached if it contains a stack, to avoid reloading it for each ECG."""
    stat = path.stat()
    key = (path.absolute(), name, stat.st_size, stat.st_mtime_ns)
    if (value := _stack_cache.get(key)) is None:
        _stack_cache.clear()
        if _has_stack(value := load()):
            _stack_cache[key] = value
    return value


def _has_stack(value: Any) -> bool:
    return any(map(_has_stack, value.values())) if isinstance(value, Mapping) else value.ndim == 3


def _parse_member(tree: VariableTree, member: str) -> tuple[tuple[str, ...], int | None]:
    """Split into key path and stack index. Trailing digits are an index unless they are a key."""
    parts, node = tuple(filter(None, member.split("/"))), tree
    for part in parts[:-1]:
        node = node.get(part, {}) if isinstance(node, Mapping) else {}
    if parts and parts[-1].isdecimal() and not (isinstance(node, Mapping) and parts[-1] in node):
        return parts[:-1], int(parts[-1])
    return parts, None


def _collect_variables(tree: VariableTree, prefix: tuple[str, ...]) -> Variables:
    """The arrays below `prefix` and the metadata variables of its ancestors, by key path."""

    def walk_tree(
        node: VariableTree, parent_path: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], Any]]:
        for name in node:
            matches_prefix = prefix[len(parent_path) :][:1] in ((), (name,))
            is_metadata = _METADATA_NAME.fullmatch(normalize_column_name(name))
            if matches_prefix or is_metadata or _HEADER_STRUCT_NAME.fullmatch(name):
                if not isinstance(child := node.get(name), Mapping):
                    yield (*parent_path, name), child
                elif len(parent_path) < _MAX_DEPTH:
                    yield (*parent_path, name), None
                    yield from walk_tree(child, (*parent_path, name))

    variables = dict(islice(walk_tree(tree, ()), _MAX_VARIABLES))
    if len(variables) == _MAX_VARIABLES:
        raise HeartglassError(f"it has over {_MAX_VARIABLES:,} variables. Split it.")
    return {key_path: array for key_path, array in variables.items() if array is not None}


def _find_ecg_arrays(
    variables: Variables, prefix: tuple[str, ...]
) -> dict[tuple[str, ...], dict[str, Any]]:
    """The arrays of each ECG, by key path: either one array, or one per lead."""
    signals = {
        key_path: array
        for key_path, array in variables.items()
        if key_path[: len(prefix)] == prefix
        and array.dtype.kind in "iuf"
        and max(array.shape or [0]) >= _MIN_SAMPLES
        and not _METADATA_NAME.fullmatch(normalize_column_name(key_path[-1]))
    }
    if prefix in signals:
        return {prefix: {prefix[-1]: signals[prefix]}}
    by_lead: dict[tuple[str, ...], dict[str, Any]] = {}
    for key_path, array in signals.items():
        if parse_lead_name(key_path[-1]) and math.prod(array.shape) == max(array.shape):
            by_lead.setdefault(key_path[:-1], {})[key_path[-1]] = array
    if multi_lead := {key_path: arrays for key_path, arrays in by_lead.items() if len(arrays) > 1}:
        return multi_lead
    named = [
        p
        for p in signals
        if _SIGNAL_NAME.fullmatch(normalize_column_name(p[-1]))
        or parse_lead_name(p[-1])
        # OpenSignals states the kind of each channel in an attribute.
        or _parse_strings(_read_small_array(variables.get((*p[:-1], "sensor")))) == ["ECG"]
    ]
    candidates = [
        p
        for p in signals
        if can_be_ecg(p[-1], None) and not _NON_SIGNAL_NAME.fullmatch(normalize_column_name(p[-1]))
    ]
    return {key_path: {key_path[-1]: signals[key_path]} for key_path in named or candidates}


def _read_lead_rows(array: Any, stack_index: int | None, path: Path) -> np.ndarray:
    """One ECG with shape (leads, samples). The longer axis is taken as time."""
    shape = array.shape
    is_stack = len(shape) == 3 or (len(shape) == 2 and stack_index is not None)
    ecg_shape = shape[1:] if is_stack else shape
    max_leads = _MAX_LEADS_IN_STACK if is_stack else MAX_CHANNELS
    if (
        len(ecg_shape) > 2
        or not min(ecg_shape)
        or math.prod(ecg_shape) // max(ecg_shape) > max_leads
    ):
        raise HeartglassError(
            f"its array has shape {shape}. Save it as (leads, samples) or (ECGs, leads, samples)."
        )
    count = shape[0] if is_stack else 1
    if (stack_index or 0) >= count or (stack_index is None and count > 1):
        raise HeartglassError(
            f"it holds {count:,} ECGs. Pick one, from {path.name}#0 to {path.name}#{count - 1}."
        )
    check_sample_count(math.prod(ecg_shape))
    check_decompressed_size(math.prod(ecg_shape) * array.dtype.itemsize, path)
    values = np.array(array[stack_index or 0] if is_stack else array[()], np.float32, ndmin=2)
    return values.T if len(values) > values.shape[1] else values


def _collect_metadata(variables: Variables, key_path: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The metadata (`fs`, `unit`, ...) at or above `key_path`. The deepest value is used."""
    metadata = {}
    for metadata_path in sorted(variables, key=len):
        match = _METADATA_NAME.fullmatch(normalize_column_name(metadata_path[-1]))
        parent = metadata_path[:-1]
        if parent and _HEADER_STRUCT_NAME.fullmatch(parent[-1]):
            parent = parent[:-1]
        is_applicable = match and parent == key_path[: len(parent)]
        if is_applicable and (values := _read_small_array(variables[metadata_path])) is not None:
            metadata[str(match and match.lastgroup)] = values
    return metadata


def _read_small_array(array: Any) -> np.ndarray | None:
    is_small = array is not None and math.prod(array.shape or [1]) <= MAX_CHANNELS
    return np.ravel(array[()]) if is_small else None


def _parse_strings(values: np.ndarray | None) -> list[str]:
    """The strings in an array, with comma-separated ones split."""
    items = [] if values is None else values.tolist()
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return [word.strip() for text in texts if isinstance(text, str) for word in text.split(",")]


def _parse_scalar(values: np.ndarray | None) -> float | None:
    """None unless there is exactly one value, perhaps repeated for each lead."""
    try:
        (value,) = set(np.asarray(values).astype(float).tolist())
    except TypeError, ValueError:
        return None
    return value if 0 <= value < math.inf else None
