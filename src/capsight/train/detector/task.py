"""The person detection task."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import ImageDraw
from PIL.Image import Image

from capsight.data.samples import PoseData, PoseSample
from capsight.errors import CapsightError
from capsight.metrics.detection import BoxTube, compute_class_ap, match_boxes
from capsight.models.detector import PersonDetector
from capsight.models.presets import build
from capsight.predict.pose.detector import create_detector
from capsight.runtime.backend import FloatPrecision
from capsight.runtime.torch_backend import TorchBackend
from capsight.train.detector.objective import DetectorObjective
from capsight.train.detector.sampler import MosaicSampler
from capsight.train.image_cache import CacheLoader
from capsight.train.recipe import DetectorRecipe
from capsight.train.task import Datasets, Task, get_common_card_fields, select_datasets
from capsight.train.validation import Metrics
from capsight.weights.card import DetectorCard

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_MIN_VALIDATION_SCORE, _MIN_DRAWN_SCORE = 0.05, 0.4


class DetectorTask(Task):
    network: PersonDetector
    objective: DetectorObjective
    labeled_datasets: Sequence[PoseData]

    def __init__(
        self,
        recipe: DetectorRecipe,
        datasets: Datasets,
        background_paths: list[Path],
        cache_directory: Path,
    ) -> None:
        self.labeled_datasets = labeled = select_datasets(datasets, PoseData)
        for dataset in labeled:
            if not (dataset.images or dataset.generated):
                raise CapsightError(
                    f"{dataset.name} cannot train a detector: it labels one person in each image, "
                    "expected COCO annotations of every person"
                )
        self.card = DetectorCard(config=recipe.model, **get_common_card_fields(recipe, datasets))
        self.network = build(recipe.model)
        self.objective = DetectorObjective(self.network)
        loader = CacheLoader(recipe.image_cache, labeled, background_paths, labeled[0].skeleton)
        self.sampler = MosaicSampler(recipe, loader)

    def compile_modules(self) -> None:
        vars(self.objective)["compute_losses"] = torch.compile(self.objective.compute_losses)

    def compute_metrics(self, precision: FloatPrecision = "float32") -> Metrics:
        """Box AP over IoU 0.5 to 0.95, and at 0.5."""
        backend, metrics = TorchBackend(self.network.eval(), self.card, precision), {}
        detector = create_detector(backend, min_box_side=0)
        for dataset in self.labeled_datasets:
            if not (dataset.images and (samples := dataset.images["validation"])):
                continue
            pairs = []
            for sample in samples:
                people = detector.detect(sample.image, _MIN_VALIDATION_SCORE)
                boxes, scores = people.boxes, people.scores
                true_boxes = sample.boxes[~sample.is_crowd]
                pairs.append(
                    (_to_tubes(boxes, scores), _to_tubes(true_boxes, np.ones(len(true_boxes))))
                )
            precisions = compute_class_ap(pairs, match_boxes, _IOU_THRESHOLDS)
            metrics[f"{dataset.name}, validation"] = {
                "samples": len(samples),
                "box_ap": float(precisions.mean()),
                "box_ap_50": float(precisions[0]),
            }
        return metrics

    def draw_predictions(self, samples: Sequence[PoseSample]) -> Iterator[Image]:
        detector = create_detector(TorchBackend(self.network.eval(), self.card, "float32"))
        for sample in samples:
            image = sample.image.copy()
            for box in detector.detect(image, _MIN_DRAWN_SCORE).boxes:
                ImageDraw.Draw(image).rectangle(box.tolist(), outline="lime", width=2)
            yield image


def _to_tubes(boxes: np.ndarray, scores: np.ndarray) -> list[BoxTube]:
    """An image is scored as a video of one frame."""
    return [
        BoxTube(np.zeros(1, int), box[None], score)
        for box, score in zip(boxes, scores, strict=True)
    ]
