import pytest

from heartglass.execution.progress import Progress


def test_interrupted_map_computes_only_missing_results(tmp_path):
    progress, computed = Progress(checkpoint_directory=tmp_path / "checkpoints"), []

    def compute_inverse(number):
        computed.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        progress.map_resumable("", compute_inverse, [1, 2, 0], repr)
    assert progress.map_resumable("", compute_inverse, [1, 2, 4], repr) == [1, 0.5, 0.25]
    assert computed == [1, 2, 0, 4]
    progress.clear()
    assert not list(tmp_path.iterdir())
