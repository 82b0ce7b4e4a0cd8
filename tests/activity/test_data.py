import datetime
import math
import shutil

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight import CapsightError
from capsight.data.activity.reader import read_spans, select_split
from capsight.data.activity.times import parse_time
from capsight.data.problems import Problems
from tests.fixtures import MEDIA


def add_videos(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(MEDIA / "short_5.mp4", root / name)


def read_rows(path):
    problems = Problems()
    spans = read_spans([path], problems)
    problems.raise_errors()
    return [(span.path.name, span.start, span.end, span.label) for span in spans]


@given(st.integers(0, 99_999_999))
def test_time_notations_agree(hundredths):
    minutes, seconds = hundredths // 6000, hundredths % 6000 / 100
    total = hundredths / 100
    for text in (
        f"{total}",
        f" {total} s".replace(".", ","),
        f"{minutes}:{seconds:05.2f}",
        f"{minutes // 60}:{minutes % 60:02}:{seconds}",
    ):
        assert parse_time(text) == pytest.approx(total)


@pytest.mark.parametrize(
    "text", ["-1", "1:75", "1:60:00", "nan", "inf", "1e3", "1:2:3:4", "1.2.3", "9" * 400]
)
def test_invalid_time_raises(text):
    with pytest.raises(ValueError, match="expected"):
        parse_time(text)


@pytest.mark.parametrize(
    "content",
    [
        b"file,start,end,label\na.mp4,1.5,1:23.5,Wave\n\na.mp4,90,,wave\n",
        "\ufeffLabel;Start (s);End (s);Video\r\nWave;1,5;83,5;a.mp4\r\nwave;1:30;;a.mp4".encode(),
        "file\tstart\tend\tlabel\tnote\na.mp4\t1.5\t83.5\tWave\tx\na.mp4\t90\t\twave".encode(
            "utf-16"
        ),
    ],
)
def test_csv_dialects_give_same_spans(tmp_path, content):
    add_videos(tmp_path, "a.mp4")
    (tmp_path / "labels.csv").write_bytes(content)
    expected = [("a.mp4", 1.5, 83.5, "Wave"), ("a.mp4", 90, math.inf, "Wave")]
    assert read_rows(tmp_path / "labels.csv") == read_rows(tmp_path) == expected


def test_xlsx_time_cells_are_read_as_typed(tmp_path):
    add_videos(tmp_path, "a.mp4")
    sheet = (workbook := openpyxl.Workbook()).active
    sheet.append(["file", "start", "end", "label"])
    sheet.append(["a.mp4", 2, datetime.time(0, 1, 23, 500_000), "lift"])
    sheet.append(["a.mp4", datetime.time(1, 30), "1:40.5", 7])
    sheet["C2"].number_format, sheet["B3"].number_format = "mm:ss.0", "h:mm"
    workbook.save(tmp_path / "labels.xlsx")
    assert read_rows(tmp_path / "labels.xlsx") == [
        ("a.mp4", 2, 83.5, "lift"),
        ("a.mp4", 90, 100.5, "7"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "file,start,label\n", "end is missing"),
        ("a.csv", "file,start (ms),end,label\n", "the unit of start is 'ms'"),
        ("a.csv", "file,start,end,label\n", "no labeled video"),
        ("a.csv", "file,start,end,label\na.mp4,5,4,x", "row 2: end is 4 s"),
        ("a.csv", "file,start,end,label\na.mp4,1,5,4,x", "row 2: has 5 cells"),
        ("a.csv", "file,start,end,label\na.mp4,soon,4,x", "row 2: start is 'soon'"),
        ("a.csv", "file,start,end,label\na.mp4,1,4,", "row 2: label is empty"),
        ("a.csv", "file,start,end,label\nb.mp4,1,4,x", "b.mp4: no such file"),
        ("a.xlsx", "text", "not an XLSX workbook"),
    ],
)
def test_invalid_spreadsheet_names_cause(tmp_path, name, content, message):
    add_videos(tmp_path, "a.mp4")
    (tmp_path / name).write_text(content)
    with pytest.raises(CapsightError, match=message):
        read_rows(tmp_path / name)


def test_class_directories_with_splits(tmp_path):
    add_videos(
        tmp_path,
        "train/lift/a.mp4",
        "train/push/day1/b.MOV",
        "test/lift/c.mp4",
        "train/.cache/d.mp4",
    )
    spans = read_spans([tmp_path], Problems())
    assert [(each.path.name, each.label) for each in select_split(spans, None, "train")] == [
        ("a.mp4", "lift"),
        ("b.MOV", "push"),
    ]
    assert [each.path.name for each in select_split(spans, None, "test")] == ["c.mp4"]
    with pytest.raises(CapsightError, match="no validation split"):
        select_split(spans, "validation", "test")


def test_inspect_counts_classes_and_reports_problems(capsight, tmp_path):
    add_videos(tmp_path / "clips", "lift/a.mp4", "push/b.mp4")
    status, out, lines = capsight("inspect", tmp_path / "clips", "--out", tmp_path / "sheet.png")
    assert status == 0
    assert "2 classes, 2 spans, 2 videos" in out
    assert "lift: has 1 spans" in lines[0]
    assert (tmp_path / "sheet.png").is_file()

    table = tmp_path / "labels.csv"
    table.write_text(
        "file,start,end,label\nclips/lift/a.mp4,0,9,x\nclips/lift/a.mp4,1:00,61,x\nc.mp4,0,1,y"
    )
    status, _, lines = capsight("inspect", table, "--out", tmp_path / "table.png")
    assert status == 1
    for message in "row 2: end is 9 s", "row 3: start is 60 s", "row 4: ", "2 errors":
        assert message in "\n".join(lines)
