"""A script that prints the stroked paths and the characters of a PDF as JSON.

It runs in a child process under memory and CPU limits, because PDFium expands compressed streams
and nested forms without a limit and is not thread-safe. It imports nothing from Heartglass.
"""

import ctypes
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as api

MAX_PAGES = 100
MAX_POINTS = 1_500_000
MAX_CHARACTERS = 300_000
MAX_FORM_DEPTH = 12
MAX_MEMORY_MB = 500
MAX_CPU_S = 20


class LimitError(Exception):
    pass


def iter_objects(
    page: Any, form: Any, matrix: Any, depth: int = 0
) -> Iterator[tuple[Any, int, Any]]:
    """Yield each object, its type, and the matrix from its parent's space to the page's."""
    if depth > MAX_FORM_DEPTH:
        raise LimitError(f"its drawings are nested over {MAX_FORM_DEPTH} levels deep")
    count = api.FPDFFormObj_CountObjects(form) if form else api.FPDFPage_CountObjects(page)
    for index in range(count):
        item = (
            api.FPDFFormObj_GetObject(form, index) if form else api.FPDFPage_GetObject(page, index)
        )
        if (object_type := api.FPDFPageObj_GetType(item)) == api.FPDF_PAGEOBJ_FORM:
            yield from iter_objects(page, item, get_matrix(item).multiply(matrix), depth + 1)
        else:
            yield item, object_type, matrix


def get_matrix(item: Any) -> Any:
    matrix = api.FS_MATRIX()
    api.FPDFPageObj_GetMatrix(item, matrix)
    return pdfium.PdfMatrix.from_raw(matrix)


def get_stroke_style(item: Any) -> tuple[float, ...] | None:
    """The colour and width of a path's stroke, or None if it has no visible stroke."""
    fill_mode, is_stroked, width = ctypes.c_int(), ctypes.c_int(), ctypes.c_float()
    rgba = [ctypes.c_uint() for _ in range(4)]
    api.FPDFPath_GetDrawMode(item, fill_mode, is_stroked)
    api.FPDFPageObj_GetStrokeColor(item, *rgba)
    api.FPDFPageObj_GetStrokeWidth(item, width)
    return (*(c.value for c in rgba), width.value) if is_stroked and rgba[3] else None


def read_subpaths(segments: Iterator[Any], matrix: Any) -> list[list[float]]:
    """Flat x, y lists. A Bezier curve contributes its end point only."""
    a, b, c, d, e, f = matrix.get()
    x, y, bezier_count = ctypes.c_float(), ctypes.c_float(), 0
    subpaths: list[list[float]] = []
    for segment in segments:
        segment_type = api.FPDFPathSegment_GetType(segment)
        bezier_count += segment_type == api.FPDF_SEGMENT_BEZIERTO
        if bezier_count % 3:
            continue
        if segment_type == api.FPDF_SEGMENT_MOVETO or not subpaths:
            subpaths.append([])
        api.FPDFPathSegment_GetPoint(segment, x, y)
        subpaths[-1] += (a * x.value + c * y.value + e, b * x.value + d * y.value + f)
    return subpaths


def read_clip_box(item: Any, matrix: Any, page_box: list[float]) -> list[float]:
    """The left, bottom, right and top of the area in which `item` is visible."""
    box, clip = page_box, api.FPDFPageObj_GetClipPath(item)
    for index in range(api.FPDFClipPath_CountPaths(clip)):
        count = api.FPDFClipPath_CountPathSegments(clip, index)
        segments = (api.FPDFClipPath_GetPathSegment(clip, index, k) for k in range(count))
        if points := [value for subpath in read_subpaths(segments, matrix) for value in subpath]:
            xs, ys = points[::2], points[1::2]
            left, bottom = max(box[0], min(xs)), max(box[1], min(ys))
            box = [left, bottom, min(box[2], max(xs)), min(box[3], max(ys))]
    return box


def read_characters(text_page: Any) -> Iterator[list[Any]]:
    """Yield the text, origin, box and direction (in quarter turns) of each character."""
    x, y, box, matrix = ctypes.c_double(), ctypes.c_double(), api.FS_RECTF(), api.FS_MATRIX()
    for index in range(text_page.count_chars()):
        if api.FPDFText_IsGenerated(text_page, index):
            continue
        api.FPDFText_GetCharOrigin(text_page, index, x, y)
        api.FPDFText_GetLooseCharBox(text_page, index, box)
        api.FPDFText_GetMatrix(text_page, index, matrix)
        yield [
            chr(min(api.FPDFText_GetUnicode(text_page, index), sys.maxunicode)),
            [x.value, y.value, box.left, box.bottom, box.right, box.top],
            round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4,
        ]


def read_pages(path: str) -> list[dict[str, Any]]:
    document = pdfium.PdfDocument(path)
    if len(document) > MAX_PAGES:
        raise LimitError(f"it has {len(document):,} pages, and the limit is {MAX_PAGES}")
    pages, point_count, character_count = [], 0, 0
    for page in document:
        paths, has_image, page_box = [], False, list(page.get_bbox())
        for item, object_type, matrix in iter_objects(page, None, pdfium.PdfMatrix()):
            has_image |= object_type == api.FPDF_PAGEOBJ_IMAGE
            count = max(api.FPDFPath_CountSegments(item), 1)
            if (point_count := point_count + count) > MAX_POINTS:
                raise LimitError(f"its drawings have over {MAX_POINTS:,} points")
            if object_type == api.FPDF_PAGEOBJ_PATH and (style := get_stroke_style(item)):
                segments = (api.FPDFPath_GetPathSegment(item, k) for k in range(count))
                subpaths = read_subpaths(segments, get_matrix(item).multiply(matrix))
                paths.append([style, read_clip_box(item, matrix, page_box), subpaths])
        text_page = page.get_textpage()
        if (character_count := character_count + text_page.count_chars()) > MAX_CHARACTERS:
            raise LimitError(f"its text has over {MAX_CHARACTERS:,} characters")
        characters = list(read_characters(text_page))
        pages.append({"paths": paths, "characters": characters, "has_image": has_image})
        page.close()
    return pages


def main() -> None:
    if sys.platform == "linux":  # Other systems do not enforce RLIMIT_AS.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for limit, value in (
            (resource.RLIMIT_AS, MAX_MEMORY_MB * 10**6),
            (resource.RLIMIT_CPU, MAX_CPU_S),
        ):
            inherited = resource.getrlimit(limit)[0]
            value = value if inherited == resource.RLIM_INFINITY else min(value, inherited)
            resource.setrlimit(limit, (value, value))
    result: dict[str, Any]
    try:
        result = {"pages": read_pages(sys.argv[1])}
    except LimitError as error:
        result = {"error": f"{error}. Save only the pages of one ECG."}
    except pdfium.PdfiumError as error:
        result = {
            "error": "it is protected by a password. Save a copy without one."
            if error.err_code in (api.FPDF_ERR_PASSWORD, api.FPDF_ERR_SECURITY)
            else "this is not a PDF, or it is damaged or truncated. Copy or export it again."
        }
    sys.stdout.write(json.dumps(result))


if __name__ == "__main__":
    main()
