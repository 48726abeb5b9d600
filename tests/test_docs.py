"""The docs' Python examples run, page by page, and their links lead somewhere."""

import inspect
import re
import shutil
from annotationlib import Format
from pathlib import Path

import pydicom.examples
import pytest

import heartglass as hg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(pydicom.examples.get_path("waveform"), tmp_path / "ecg.dcm")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in extract_examples(page):
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_api_reference_matches_the_signatures():
    """The first column of each table shows calls; a `**changes` argument stands for itself."""
    owners, documented = (hg, hg.Ecg, hg.Model, hg.Cohort), set()
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", " ".join(first_cells)):
        documented.add(name)
        signatures = [
            inspect.signature(getattr(owner, name), annotation_format=Format.STRING).parameters
            for owner in owners
            if callable(getattr(owner, name, None))
        ]
        names = set(re.findall(r"\w+", arguments))
        assert any(names <= set(parameters) for parameters in signatures), name
    assert set(hg.__all__) - documented == {"HeartglassError", "Model", "Cohort"}
