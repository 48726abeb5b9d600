from pathlib import Path

import pytest

import heartglass as hg
from heartglass.grading.annotations import read_annotations
from heartglass.grading.cells import Span

FILES = {
    "line 2": Path("/data/a/one.hea"),
    "line 3": Path("/data/a/two.hea"),
    "line 4": Path("/data/b/two.hea"),
}
EXPECTED = {"line 2": [Span(1.5, 2, ("V1",)), Span(3, 4)]}


def parse_annotations(text, tmp_path, encoding="utf-8"):
    (tmp_path / "marks.csv").write_text(text, encoding)
    return read_annotations(tmp_path / "marks.csv", ["AFIB"], FILES)


@pytest.mark.parametrize(
    "text",
    [
        "record,label,lead,start,end\nline 2,AFIB,V1,1.5,2\none,AFIB,,3,4\none,PVC,,5,6\n",
        "My marks\n\nPath;Label;Lead;Start (s);End (s)\none.hea;afib;v1;1,5;2\n;;;;\none;;all;3;4",
        "end\tstart\tleads\tpath\n2\t1.5\tLead V1\tC:\\moved\\a\\one.hea\n4\t3\t\t./a/one.hea\n",
        "record,path,label,lead,start,end\n7,one,Atrial fibrillation,V1,1.5,2\none,,AFIB,,3,4",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_table_dialects_give_identical_spans(text, encoding, tmp_path):
    assert parse_annotations(text, tmp_path, encoding)[0] == EXPECTED


def test_skipped_rows_are_counted_without_file_names(tmp_path):
    _, (note,) = parse_annotations(
        "path,label,start,end\none,AFIB,1,2\none,AF,2,3\nDoe,AFIB,1,2", tmp_path
    )
    assert "1 labelled AF; 1 that name no ECG" in note and "Doe" not in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("record,start (ms),end (ms)\none,1500,2000", "in seconds"),
        ("record,start,end\none,2,1", "line 2 needs a start and a later end"),
        ("record,start,end\none,,1", "line 2 needs a start"),
        ("record,start,end\ntwo,1,2", "fits several ECGs"),
        ("path,start,end\nc/one.hea,1,2", "no row marks the target"),
        ("record,label,start,end\none,PVC,1,2", "1 labelled PVC"),
    ],
)
def test_invalid_or_ambiguous_annotations_raise(text, message, tmp_path):
    with pytest.raises(hg.HeartglassError, match=f"marks.csv: .*{message}"):
        parse_annotations(text, tmp_path)
