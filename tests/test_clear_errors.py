import pytest

import heartglass as hg
from heartglass.reports import registry


@pytest.mark.parametrize("value", ["ecg.dcm", [[0.0, 1.0]]])
def test_edit_rejects_path_and_array(value):
    with pytest.raises(hg.HeartglassError, match="Ecg"):
        hg.edit(value, pr=200)


def test_result_without_page_falls_back_to_repr_in_notebook(ecg):
    assert hg.interpret(ecg, evidence=False).quality._repr_html_() is None


def test_import_error_of_renderer_is_not_hidden(monkeypatch):
    monkeypatch.setitem(registry.PAGE_RENDERERS, "builtins.int", "heartglass.absent.render_page")
    with pytest.raises(ImportError):
        registry.render_page(1)


def test_failed_trace_prints_nothing(capfd):
    import torch

    from heartglass.runtime.export import to_onnx

    class Spectrum(torch.nn.Module):
        def forward(self, x):
            return torch.fft.rfft(x).abs().mean(2)

    with pytest.raises(hg.HeartglassError):
        to_onnx(Spectrum(), torch.ones(1, 2, 16), trace_only=True)
    assert capfd.readouterr().out == ""
