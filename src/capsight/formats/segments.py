"""Activity segments in a result's JSON object, and as a table."""

from collections.abc import Iterable
from pathlib import Path

from capsight.formats.result_schema import StoredSegment
from capsight.formats.tables import write_csv
from capsight.structures.segments import Segment


def encode_segments(segments: Iterable[Segment]) -> list[StoredSegment]:
    return [
        StoredSegment(
            person=each.person, label=each.label, score=each.score, start=each.start, end=each.end
        )
        for each in segments
    ]


def decode_segment(stored: StoredSegment) -> Segment:
    """Raises ValueError if the segment ends before it starts."""
    if stored["end"] < stored["start"]:
        raise ValueError(f"end is {stored['end']}, expected at least start, {stored['start']}")
    return Segment(
        stored["person"], stored["label"], stored["score"], stored["start"], stored["end"]
    )


def write_segments_csv(path: Path, segments: Iterable[Segment]) -> None:
    rows = (stored.values() for stored in encode_segments(segments))
    write_csv(path, StoredSegment.__annotations__, rows)
