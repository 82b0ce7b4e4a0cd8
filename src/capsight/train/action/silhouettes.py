"""Model-labelled masks for some of a data set's boxes, as tools/silhouettes.py writes them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from capsight import limits
from capsight.errors import CapsightError, format_validation_error
from capsight.formats.labels import read_text
from capsight.structures.crop import Size
from capsight.structures.tubes import Mask

# Video name, track index, frame index, and the size and run-length counts of the box's mask.
_ROW_ADAPTER = TypeAdapter(tuple[str, int, int, tuple[int, int], str])


class Silhouettes:
    """Masks by video name, track index and frame index, read from JSON Lines files."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.masks: dict[tuple[str, int, int], Mask] = {}
        for path in paths:
            lines = read_text(Path(path)).rstrip().splitlines()
            for line_number, line in enumerate(lines or [""], start=1):  # an empty file is an error
                try:
                    video, track, index, size, counts = _ROW_ADAPTER.validate_json(line)
                except ValidationError as error:
                    raise CapsightError(
                        f"{path}:{line_number}: {format_validation_error(error)}"
                    ) from error
                limits.check_image_size(f"{path}:{line_number}", size, limits.FRAME_PIXELS)
                # Relative to its box, a silhouette barely changes between adjacent frames.
                for frame_index in index - 1, index, index + 1:
                    self.masks[video, track, frame_index] = Mask(size, counts)

    def get_mask(
        self, video: str, track: int, index: int, box: np.ndarray, size: Size
    ) -> np.ndarray | None:
        """Return the actor's mask [H, W] pasted into the normalized `box`, or None if absent."""
        if (mask := self.masks.get((video, track, index))) is None:
            return None
        x1, y1, x2, y2 = np.rint(box * (size * 2)).astype(int).tolist()
        frame = Image.new("1", size)
        box_mask = Image.fromarray(mask.decode()).resize((max(1, x2 - x1), max(1, y2 - y1)))
        frame.paste(box_mask, (x1, y1))
        return np.array(frame.convert("L")) > 0
