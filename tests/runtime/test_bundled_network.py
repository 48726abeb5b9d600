from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import heartglass
from heartglass.runtime.bundled_network import BundledNetwork

PACKAGE_DIRECTORY = Path(heartglass.__file__).parent
NAMES = ["misplacement", "segmenter", "multi_lead_segmenter", "ventricular", "atrial"]
NAMES += ["infarct_score"]
PATHS = [path for path in sorted(PACKAGE_DIRECTORY.rglob("*.onnx")) if path.stem in NAMES]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_rewritten_graph_equals_the_stored_graph(path, batch_size):
    session = onnxruntime.InferenceSession(path)
    shape = [
        batch_size,
        *(n if isinstance(n, int) else 640 for n in session.get_inputs()[0].shape[1:]),
    ]
    signals = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    package = ".".join(path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
    actual = BundledNetwork.load(package, path.name)(signals)
    np.testing.assert_allclose(actual, session.run(None, {"signal": signals})[0], atol=1e-3)
