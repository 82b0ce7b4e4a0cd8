"""Start-up time, workers, memory and seeking of `capsight pose`, each as a ratio.

Run `python -m benchmarks.scaling` on an idle Linux machine with at least two cores.
"""

import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cyclopts

from benchmarks.inputs import INPUTS
from benchmarks.process import Measurement, measure_process
from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import read_frames

_CLIP_FRAME_COUNT = 12
# An hour at this stride is 900 frames, which keeps the benchmark short. All 90,000 are decoded.
_MEMORY_STRIDE = 100


def measure_command(
    *arguments: object, core_count: int | None = None, release: Path | None = None
) -> Measurement:
    with tempfile.TemporaryDirectory() as out:
        command = "-m", "capsight", "pose", *arguments, "--out", out
        return measure_process(*command, core_count=core_count, release=release)


def measure_median_seconds(*arguments: object, release: Path | None = None) -> float:
    """The median of three runs, so that one cold start does not count."""
    return statistics.median(measure_command(*arguments, release=release).seconds for _ in range(3))


def write_looped_video(source: Path, path: Path, seconds: int) -> Path:
    """Repeat the packets of `source`, without encoding."""
    with av.open(source) as container, av.open(path, "w") as output:
        stream = container.streams.video[0]
        output_stream = output.add_stream_from_template(stream)
        packets = [
            (bytes(p), p.pts or 0, p.duration, p.is_keyframe) for p in container.demux() if p.size
        ]
        assert stream.duration
        assert stream.time_base
        for offset in range(0, int(seconds / stream.time_base), stream.duration):
            for data, pts, duration, is_keyframe in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base = output_stream, stream.time_base
                packet.pts = packet.dts = offset + pts
                packet.duration, packet.is_keyframe = duration, is_keyframe
                output.mux(packet)
    return path


def write_clips(source: Path, directory: Path, clip_count: int) -> Path:
    directory.mkdir()
    with open_overlay_writer(directory / "0.mp4") as write_image:
        for frame, _ in zip(read_frames(source), range(_CLIP_FRAME_COUNT), strict=False):
            write_image(frame.image, frame)
    for index in range(1, clip_count):
        shutil.copy(directory / "0.mp4", directory / f"{index}.mp4")
    return directory


def measure_rows(
    directory: Path, release: Path | None, clip_count: int, stride: int, boxes: str
) -> Iterator[tuple[str, str, str, str]]:
    """Yield each case, its measurement, its baseline and their ratio."""
    for name in "vga.jpg", "qvga.mp4":
        INPUTS[name](directory / name)
    box_option = "--boxes", boxes
    photo, video = directory / "vga.jpg", directory / "qvga.mp4"

    case, seconds = (
        "one photo, start to exit; baseline 0.3.0",
        measure_median_seconds(photo, *box_option),
    )
    if release:
        baseline = measure_median_seconds(photo, *box_option, release=release)
        yield case, f"{seconds:.2f} s", f"{baseline:.2f} s", f"{baseline / seconds:.2f}x as fast"
    else:
        yield case, f"{seconds:.2f} s", "needs --release", ""

    clips = write_clips(video, directory / "clips", clip_count)
    seconds, baseline = (
        measure_command(
            clips, *box_option, "--no-overlay", "--workers", count, core_count=count
        ).seconds
        for count in (2, 1)
    )
    case = f"{clip_count} clips, 2 workers on 2 cores; baseline 1 on 1"
    yield case, f"{seconds:.1f} s", f"{baseline:.1f} s", f"{baseline / seconds:.2f}x as fast"

    hour = write_looped_video(video, directory / "hour.mp4", 3600)
    minute = write_looped_video(video, directory / "minute.mp4", 60)
    options = *box_option, "--no-overlay", "--stride", stride
    peak, baseline = (measure_command(path, *options).peak_bytes / 2**20 for path in (hour, minute))
    case = f"peak memory of an hour at stride {stride}; baseline a minute"
    yield case, f"{peak:.0f} MiB", f"{baseline:.0f} MiB", f"{peak / baseline:.2f}x the memory"

    seconds = measure_command(hour, *box_option, "--start", "59:00").seconds
    baseline = measure_command(minute, *box_option).seconds
    case = "the last minute of an hour; baseline a one-minute file"
    yield case, f"{seconds:.2f} s", f"{baseline:.2f} s", f"{seconds / baseline:.2f}x the time"


def print_table(
    *,
    release: Path | None = None,
    clips: int = 200,
    stride: int = _MEMORY_STRIDE,
    boxes: str = "detect",
) -> None:
    """Measure `capsight pose` on generated 320x240 video, and print a Markdown table.

    Args:
        release: A checkout of release 0.3.0, to compare the start-up time with.
        clips: The number of half-second clips for the workers.
        stride: For the memory of an hour. 1 predicts every frame, and takes several minutes.
        boxes: detect, or whole to time the command without its person detector.
    """
    print("| Case | Measured | Baseline | Ratio |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        for row in measure_rows(Path(directory), release, clips, stride, boxes):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    cyclopts.run(print_table)
