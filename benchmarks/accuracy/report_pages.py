"""Faults of the one-page PDF on ECGs from three hospitals, as read back by PDFium.

Every `explain_every`-th ECG has model evidence, and is also checked for faults in its HTML details.
"""

import html
import operator
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pypdfium2
from pypdfium2.raw import FPDF_PAGEOBJ_TEXT

import heartglass as hg
from heartglass.datasets.layouts import challenge, ptbxl

_FOLDS = {
    "ptbxl": [ptbxl.DEVELOPMENT_FOLD],
    "chapman100": challenge.DEVELOPMENT_FOLDS,
    "georgia100": challenge.DEVELOPMENT_FOLDS,
}
_MIN_MARGIN_PT, _TOLERANCE_PT = 14, 0.3
_PIXELS_PER_PT, _DARK_LEVEL = 1.5, 130
_COMPARISONS = {
    "over": operator.gt,
    "at least": operator.ge,
    "under": operator.lt,
    "at most": operator.le,
}
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_CHECK = re.compile(
    rf" is {_NUMBER}(?:(?! is )[^;.(])*?(\(criterion:|, not) ({'|'.join(_COMPARISONS)}) {_NUMBER}"
)


def find_text_faults(text):
    text = " ".join(text.split())
    angles = re.findall(rf"{_NUMBER} ?(?:°|degrees)", text)
    return {
        'percent "of the way"': "of the way" in text,
        "impossible angle": any(abs(float(angle)) > 180 for angle in angles),
        "number contradicts its criterion": any(
            _COMPARISONS[comparison](float(value), float(limit)) == (claim == ", not")
            for value, claim, comparison, limit in _CHECK.findall(text)
        ),
    }


def find_page_faults(pdf):
    """Check the first page's text boxes against the page, each other and the dark lines."""
    document = pypdfium2.PdfDocument(pdf)
    page = document[0]
    text, (width, height) = page.get_textpage().get_text_bounded(), page.get_size()
    objects = list(page.get_objects([FPDF_PAGEOBJ_TEXT]))
    boxes = np.array([item.get_bounds() for item in objects])
    boxes += np.array([1, 1, -1, -1]) * _TOLERANCE_PT
    for item in objects:
        page.remove_obj(item)
        item.close()
    is_dark = (
        np.squeeze(page.render(scale=_PIXELS_PER_PT, grayscale=True).to_numpy())[::-1] < _DARK_LEVEL
    )
    margins = np.c_[boxes[:, :2], [width, height] - boxes[:, 2:]]
    lows, highs = boxes[:, :2], boxes[:, 2:]
    overlaps = (np.maximum(lows, lows[:, None]) < np.minimum(highs, highs[:, None])).all(axis=2)
    return {
        "more than one page": len(document) > 1,
        "text clipped": bool(margins.min() < _MIN_MARGIN_PT),
        "text overlaps text": bool(np.triu(overlaps, 1).any()),
        "trace crosses text": any(
            is_dark[bottom:top, left:right].any()
            for left, bottom, right, top in np.round(boxes * _PIXELS_PER_PT).astype(int)
        ),
        "trace cut off, and captioned so": "cut off" in text,
    } | find_text_faults(text)


def iter_sample(data, count):
    """Yield (dataset, record, ECG): an equal random share of each hospital's development split."""
    edges = np.linspace(0, count, len(_FOLDS) + 1).astype(int)
    for name, (start, stop) in zip(_FOLDS, pairwise(edges), strict=True):
        table = hg.load_cohort(data / name).table
        table = table[table["fold"].isin(_FOLDS[name])]
        for record, row in table.sample(stop - start, random_state=0).iterrows():
            demographics = row[["age", "sex"]].dropna().to_dict()
            yield name, record, hg.read(row["path"], **demographics)


def check_report(result, page_size, is_explained):
    faults = find_page_faults(result.to_pdf(page_size=page_size))
    if is_explained:
        details = find_text_faults(html.unescape(re.sub(r"<[^>]*>", " ", result.to_html())))
        faults |= {"with evidence": True} | {f"details: {k}": x for k, x in details.items()}
    return faults


def run_benchmark(data, count=1000, explain_every=1):
    rows = []
    for index, (name, _, ecg) in enumerate(iter_sample(data, count)):
        is_explained = index % explain_every == 0
        result = hg.interpret(ecg, evidence=is_explained)
        faults = check_report(result, ("A4", "Letter")[index % 2], is_explained)
        rows.append({"dataset": name, "ECGs": 1, **faults})
    return pd.DataFrame(rows).groupby("dataset", sort=False).sum().astype(int).T
