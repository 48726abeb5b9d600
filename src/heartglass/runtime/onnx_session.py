"""Open and run ONNX Runtime sessions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from heartglass.errors import HeartglassError


def open_session(graph: bytes, *, optimize: bool = True) -> Any:
    """Open a single-threaded session. Threads run whole batches instead, avoiding spin-waits."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise HeartglassError(
            f"ONNX Runtime cannot load the graph ({cause}). Export it with standard operators."
        ) from error


def run_session(session: Any, feeds: Iterable[tuple[str, np.ndarray]]) -> np.ndarray:
    """Return the first output. Feeds that the session does not declare are ignored."""
    input_names = {value.name for value in session.get_inputs()}
    used_feeds = {name: values for name, values in feeds if name in input_names}
    result: np.ndarray = session.run([session.get_outputs()[0].name], used_feeds)[0]
    return result
