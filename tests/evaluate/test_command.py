import json

import pytest

from capsight.data.samples import Samples


@pytest.fixture(autouse=True)
def _limit_sample_count(monkeypatch):
    monkeypatch.setattr(Samples, "__len__", lambda samples: min(samples.length, 4))


def test_json_starts_with_summary_metrics(capsight):
    status, out, err = capsight("evaluate", "motion", "--data", "synthetic:motion", "--json")
    report = json.loads(out)
    assert (status, err) == (0, [])
    assert list(report.values())[:4] == ["motion", "synthetic:motion", "test", 4]
    assert min(report["accuracy"], report["mask_iou"], report["video_map_50"]) >= 0.75
    assert len(report["hit_rate_true_class"]["frame"]["by_class"]["linear"]) == 19


def test_hit_rate_tables_are_not_titled_ap(capsight):
    status, out, _ = capsight(
        "evaluate", "motion", "--data", "synthetic:motion", "--split", "validation"
    )
    hit_tables = [block for block in out.split("\n\n") if block.startswith("Hit rate")]
    assert (status, len(hit_tables)) == (0, 2)
    assert "AP" not in "".join(hit_tables)
    assert ["split", "validation"] in [line.split() for line in out.splitlines()]


def test_pose_report_has_one_row_per_joint(capsight):
    status, out, _ = capsight("evaluate", "pose", "--data", "synthetic:figure", "--json")
    report = json.loads(out)
    assert (status, len(report["by_joint"])) == (0, 17)
    assert report["pck"] > 0.5
    assert 0 < report["aligned_mpjpe"] < 200
