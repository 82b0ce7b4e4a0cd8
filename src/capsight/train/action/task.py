"""The action task."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from capsight import limits
from capsight.data.samples import ActionData, ActionSample
from capsight.draw.canvas import BACKGROUND_COLOR, draw_label
from capsight.draw.tubes import assign_label_colors, draw_tubes
from capsight.errors import CapsightError
from capsight.media.frame import Frame
from capsight.models.presets import build
from capsight.models.videocapsulenet.network import VideoCapsuleNet
from capsight.predict import ActionPredictor, create_predictor
from capsight.train.action.objective import ActionObjective
from capsight.train.action.sampler import ActionSampler
from capsight.train.recipe import ActionRecipe
from capsight.train.task import TILE_SIZE, Datasets, Task, get_common_card_fields, select_datasets
from capsight.weights.card import ActionCard

_MAX_PREVIEW_FRAMES = 150


class ActionTask(Task):
    """The classes are the union of the data sets' classes, in order of first appearance."""

    network: VideoCapsuleNet
    card: ActionCard

    def __init__(
        self,
        recipe: ActionRecipe,
        datasets: Datasets,
        background_paths: list[Path],
        cache_directory: Path,
    ) -> None:
        self.labeled_datasets = labeled = select_datasets(datasets, ActionData)
        classes = tuple(dict.fromkeys(name for dataset in labeled for name in dataset.classes))
        if len(classes) > limits.CLASSES:
            raise CapsightError(f"{len(classes)} classes are over the limit of {limits.CLASSES}")
        self.card = ActionCard(
            config=recipe.model.model_copy(update={"classes": len(classes)}),
            classes=classes,
            **get_common_card_fields(recipe, datasets),
        )
        self.sampler = ActionSampler(recipe, labeled, classes, background_paths, cache_directory)
        self.network = build(self.card.config)
        self.objective = ActionObjective(recipe, self.network)

    def draw_predictions(self, samples: Sequence[ActionSample]) -> Iterator[Image.Image]:
        predictor = create_predictor(self.network.eval(), self.card, "float32")
        assert isinstance(predictor, ActionPredictor)
        return (_draw_prediction(predictor, sample) for sample in samples)


def _draw_prediction(predictor: ActionPredictor, sample: ActionSample) -> Image.Image:
    """Draw the predicted tubes on the middle frame of the first ground-truth track."""
    indices = sample.tracks[0].indices if sample.tracks else [0]
    middle_index = int(indices[len(indices) // 2])
    start, image = max(0, middle_index - _MAX_PREVIEW_FRAMES // 2), Image.new("RGB", TILE_SIZE)

    def iterate_frames() -> Iterator[Frame]:
        nonlocal image
        for frame in itertools.islice(sample.frames(), start, start + _MAX_PREVIEW_FRAMES):
            image = frame.image if frame.index == middle_index else image
            yield frame

    tubes = predictor.predict(iterate_frames())
    visible = [
        (tube, frame) for tube in tubes for frame in tube.frames if frame.index == middle_index
    ]
    tile = ImageOps.contain(draw_tubes(image, visible, assign_label_colors(tubes)), TILE_SIZE)
    draw_label(tile, f"true: {sample.label or 'no action'}", (0, tile.height), BACKGROUND_COLOR)
    return tile
