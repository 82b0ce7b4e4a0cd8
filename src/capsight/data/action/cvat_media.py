"""Finding the video, or the exported frames, of each CVAT task."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsight.data.action.cvat_meta import DEFAULT_SUBSET, Task
from capsight.data.action.cvat_xml import Export
from capsight.data.files import MediaIndex, find_videos, resolve_child
from capsight.data.samples import Split
from capsight.data.seeking import probe_video
from capsight.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files

_FRAME_STEM = re.compile(r"frame_(\d{6,10})", re.IGNORECASE)


class Media(NamedTuple):
    path: Path
    is_shared: bool = False  # the frame directory of all tasks in one subset of a project


class MediaFinder:
    """Caches every directory listing and frame count, since many tasks may share one."""

    def __init__(self, root: Path, exports: list[Export], file_paths: list[Path]) -> None:
        self.root = root
        self.probe_video = cache(probe_video)
        self._index = MediaIndex(root, find_videos(root))
        self._list_files = cache(list_files)
        self._index_frames = cache(_index_frames)
        job_paths = {export.path for export in exports if export.tasks[0].is_job}
        self._has_only_jobs = len(job_paths) == len(file_paths)
        # The label files of a directory describe one video if they are one file, or all jobs.
        sources = defaultdict(set)
        for path in file_paths:
            sources[path.parent].add(None if path in job_paths else path)
        self._single_video_directories = {key for key, paths in sources.items() if len(paths) == 1}

    def find_media(self, export: Export, task: Task, split: Split | None) -> Media | None:
        """Match by name; else take the only video beside the export, or its `images` directory."""
        is_project = len(export.tasks) > 1
        for name in task.names if is_project else [export.path.stem, *task.names]:
            if path := self._index.find_path(name, export.path, split):
                return Media(path)
        directory = export.path.parent
        if directory not in self._single_video_directories:
            return None
        videos = [] if is_project else self._list_files(directory, VIDEO_SUFFIXES)
        if not videos and (frame_directory := self._find_frame_directory(directory, task)):
            return Media(frame_directory, is_project)
        # A job's export names no video, and is often unzipped into its own directory.
        if not videos and self._has_only_jobs and directory != self.root:
            videos = self._list_files(directory.parent, VIDEO_SUFFIXES)
        return Media(videos[0]) if len(videos) == 1 else None

    def _find_frame_directory(self, directory: Path, task: Task) -> Path | None:
        images = resolve_child(directory, "images")
        subsets = [track.subset for track in task.tracks[:1] if track.subset]
        subsets += [task.subset] if task.subset else [f"{DEFAULT_SUBSET}_1", DEFAULT_SUBSET]
        names = [name for name in subsets if re.fullmatch(r"[^./\\][^/\\]{0,60}", name)]
        for path in [*(resolve_child(images, name) for name in names), images]:
            if path.is_dir() and self._list_files(path, IMAGE_SUFFIXES):
                return path
        return None

    def find_numbered_frames(self, media: Media, task: Task) -> dict[int, Path] | None:
        """Map positions in `task.frames` to the files that CVAT named by frame number.

        Returns None for a video, or for a directory whose frames count in their order.
        """
        if not task.frames or not media.path.is_dir():
            return None
        numbers, paths = self._index_frames(media.path)
        frames, offset = task.frames, task.offset if media.is_shared else 0
        start, stop = np.searchsorted(numbers, [offset + frames[0], offset + frames[-1] + 1])
        matches = {
            frames.index(frame): paths[row]
            for row in range(start, stop)
            if (frame := int(numbers[row]) - offset) in frames
        }
        if media.is_shared or (paths and len(matches) == len(paths)):
            return matches
        # Other tools use these names too and may start at 1; a gap after 0 is a deleted frame.
        return matches if paths and numbers[0] == 0 and numbers[-1] >= len(paths) else None


def _index_frames(directory: Path) -> tuple[np.ndarray, list[Path]]:
    """Return sorted numbers and paths if every image is named `frame_<number>`, else none."""
    paths = {}
    for path in list_files(directory, IMAGE_SUFFIXES):
        if not (match := _FRAME_STEM.fullmatch(path.stem)):
            return np.zeros(0, int), []
        paths[int(match[1])] = path
    numbers = sorted(paths)
    return np.array(numbers, int), [paths[number] for number in numbers]
