"""Action tubes as masks and labels on a frame, and as a timeline."""

import math
from collections.abc import Iterable, Mapping, Sequence

from PIL import Image, ImageDraw

from capsight.draw.canvas import BACKGROUND_COLOR, TEXT_COLOR, Color, draw_label, load_font
from capsight.structures.segments import Segment
from capsight.structures.tubes import Tube, TubeFrame

_PALETTE: tuple[Color, ...] = (
    *((60, 180, 255), (255, 150, 50), (110, 220, 120), (250, 110, 180)),
    *((245, 220, 70), (170, 140, 255), (70, 220, 210), (255, 100, 90)),
)
_MASK_OPACITY = 100  # of 255
_TIMELINE_WIDTH, _ROW_HEIGHT, _MARGIN = 1200, 28, 16  # pixels
_GRID_COLOR: Color = (205, 209, 216)


def assign_label_colors(tubes: Sequence[Tube | Segment]) -> dict[str, Color]:
    """A color for each label, in order of first occurrence."""
    labels = dict.fromkeys(tube.label for tube in tubes)
    return {label: _PALETTE[index % len(_PALETTE)] for index, label in enumerate(labels)}


def draw_tubes(
    image: Image.Image,
    tube_frames: Iterable[tuple[Tube, TubeFrame]],
    colors: dict[str, Color],
    downscale: int = 1,
) -> Image.Image:
    """Draw each tube's mask, box and label on a copy of `image`, reduced by `downscale`."""
    image = image.reduce(downscale)
    for tube, frame in tube_frames:
        color = colors[tube.label]
        x1, y1, x2, y2 = (max(0, round(edge / downscale)) for edge in frame.box)
        mask = frame.mask.decode()[::downscale, ::downscale][y1:y2, x1:x2].view("uint8")
        image.paste(color, (x1, y1), Image.fromarray(mask * _MASK_OPACITY))
        width = max(1, min(image.size) // 240)
        ImageDraw.Draw(image).rectangle(
            (x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=color, width=width
        )
        draw_label(image, f"{tube.label} {tube.score:.2f}", (x1, y1), color)
    return image


def draw_timeline(tubes: Sequence[Tube], duration: float) -> Image.Image:
    """Draw a bar per tube over a time axis of `duration` seconds."""
    colors = assign_label_colors(tubes)
    rows = _assign_rows(tubes, list(colors)) or [("no action", [])]
    return draw_timeline_rows(rows, colors, duration)


def draw_timeline_rows(
    rows: Sequence[tuple[str, Sequence[Tube | Segment]]],
    colors: Mapping[str, Color],
    duration: float,
) -> Image.Image:
    """Draw each row's name and bars over a time axis of `duration` seconds."""
    font, duration = load_font(14), max(duration, 1e-6)
    left = min(_TIMELINE_WIDTH / 3, 2 * _MARGIN + max(font.getlength(label) for label, _ in rows))
    scale = (_TIMELINE_WIDTH - 2 * _MARGIN - left) / duration
    bottom = _MARGIN + _ROW_HEIGHT * len(rows)
    size = _TIMELINE_WIDTH, bottom + _ROW_HEIGHT + _MARGIN // 2
    image = Image.new("RGB", size, BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    step = _choose_tick_step(duration / 10)
    for time in (tick * step for tick in range(int(duration / step + 1e-6) + 1)):
        draw.line((left + time * scale, _MARGIN, left + time * scale, bottom + 4), _GRID_COLOR)
        draw.text((left + time * scale, bottom + 8), f"{time:g} s", TEXT_COLOR, font, "mt")
    for index, (label, row) in enumerate(rows):
        y = _MARGIN + _ROW_HEIGHT * (index + 0.5)
        draw.text((left - _MARGIN, y), label, TEXT_COLOR, font, "rm")
        for tube in row:
            x1, x2 = (left + min(max(t, 0), duration) * scale for t in (tube.start, tube.end))
            draw.rectangle((x1, y - 10, max(x1 + 1, x2 - 1), y + 10), colors[tube.label])
            if x2 - x1 > 40:
                draw.text(((x1 + x2) / 2, y), f"{tube.score:.2f}", TEXT_COLOR, font, "mm")
    return image


def _assign_rows(tubes: Sequence[Tube], labels: list[str]) -> list[tuple[str, list[Tube]]]:
    """One row per label, and more where its tubes overlap in time."""
    rows: list[tuple[str, list[Tube]]] = []
    for tube in sorted(tubes, key=lambda tube: (labels.index(tube.label), tube.start)):
        free_rows = (
            row for label, row in rows if label == tube.label and row[-1].end <= tube.start
        )
        if (row := next(free_rows, None)) is None:
            rows.append((tube.label, row := []))
        row.append(tube)
    return rows


def _choose_tick_step(minimum: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `minimum`."""
    power = 10.0 ** math.floor(math.log10(minimum))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= minimum)
