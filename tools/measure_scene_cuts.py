"""Count the scene cuts detected in training videos, and those missed in concatenations of them.

Videos are divided by source (J-HMDB's source video, UCF101's group) into two halves. The
thresholds were chosen on the `tuning` half.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np

from capsight.media.sources import read_frames
from capsight.tracking.frame_difference import THUMBNAIL_SIZE, Thumbnail
from capsight.tracking.scene_cuts import MAX_FLASH_FRAMES, SceneCutDetector
from capsight.tracking.thumbnails import create_thumbnail

_TRANSITION_FRAMES = 15
_LAST_UCF_TEST_GROUP = 7


def list_training_videos(jhmdb: Path, ucf101: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield the data set name, the source and the path of each training video of split 1."""
    paths = {(path.parent.name, path.stem): path for path in jhmdb.glob("*Videos/*/*")}
    for split in sorted(jhmdb.glob("splits/*_test_split1.txt")):
        for name, subset in (line.rsplit(maxsplit=1) for line in split.read_text().splitlines()):
            if subset == "1":
                path = paths[split.name.removesuffix("_test_split1.txt"), Path(name).stem]
                yield "J-HMDB", re.sub(r"_[a-z]_(cm|nm)_np.*", "", path.name), path
    for path in sorted(ucf101.glob("UCF-101/*/v_*")):
        if int((source := path.stem.rpartition("_c")[0])[-2:]) > _LAST_UCF_TEST_GROUP:
            yield "UCF101", source, path


def detect_cuts(video: np.ndarray) -> list[int]:
    """Return the indices of the frames that start a shot, for thumbnails [T, H, W, 3]."""
    thumbnails, detector = [*map(Thumbnail, video)], SceneCutDetector()
    return [
        index
        for index, thumbnail in enumerate(thumbnails)
        if detector.update(thumbnail, thumbnails[index + 1 : index + 1 + MAX_FLASH_FRAMES])
    ]


def is_transition_detected(first: np.ndarray, second: np.ndarray, kind: str) -> bool:
    """Join two videos by a "dissolve", a "fade" through black, or otherwise a hard cut."""
    length = _TRANSITION_FRAMES
    if kind not in ("dissolve", "fade"):
        return len(first[-length:]) in detect_cuts(np.concatenate([first[-length:], second[:4]]))
    weights = np.linspace(0, 1, length + 2)[1:-1, None, None, None]
    outgoing, incoming = first[-length:] * (1 - weights), second[:length] * weights
    transition = (
        [outgoing + incoming] if kind == "dissolve" else [outgoing, 0 * first[:1], incoming]
    )
    prefix, suffix = first[-2 * length : -length], second[length : length + 10]
    cuts = detect_cuts(np.concatenate([prefix, *transition, suffix]))
    return any(index >= len(prefix) for index in cuts)


def main(jhmdb: Path, ucf101: Path, half: Literal["tuning", "validation"] = "validation") -> None:
    """Print each cut in the unedited videos, then the totals."""
    videos, totals = [], Counter[str]()
    for dataset, source, path in list_training_videos(jhmdb, ucf101):
        if zlib.crc32(source.encode()) % 2 == (half == "validation"):
            images = (frame.image for frame in read_frames(path))
            video = np.array([create_thumbnail(image, THUMBNAIL_SIZE, "RGB") for image in images])
            videos.append((dataset, source, video))
            totals.update({f"{dataset} videos": 1, f"{dataset} frames": len(video)})
            for index in detect_cuts(video):
                totals[f"{dataset} cuts in unedited videos"] += 1
                print(f"{path}\t{index}")

    rng = np.random.default_rng(0)
    for index, (dataset, source, first) in enumerate(videos):
        others = [(s, video) for d, s, video in videos if d == dataset and video is not first]
        for kind in "same source", "other source", "fade" if index % 2 else "dissolve":
            candidates = [video for s, video in others if (s == source) == (kind == "same source")]
            if candidates:
                second = candidates[rng.integers(len(candidates))]
                totals[f"{dataset} {kind}: total"] += 1
                totals[f"{dataset} {kind}: missed"] += not is_transition_detected(
                    first, second, kind
                )
    for name, count in sorted(totals.items()):
        print(f"{name}: {count}")


if __name__ == "__main__":
    cyclopts.run(main)
