"""Detection, tracking and classification of actors combined, clip by clip."""

from collections.abc import Callable, Iterable

import numpy as np

from capsight.media.frame import Frame
from capsight.media.warp import warp_image
from capsight.predict.action.actor_head import ActorClip, pool_box_features
from capsight.predict.action.clips import sample_by_time, split_into_clips
from capsight.predict.action.decoding import decode_activations, decode_centers, decode_mask
from capsight.predict.action.linking import (
    Observation,
    Trajectory,
    TrajectoryRecorder,
    create_actor_tracker,
)
from capsight.predict.action.patch_store import PatchStore
from capsight.runtime.backend import Arrays, Backend
from capsight.weights.card import ActionCard


class ActionPipeline:
    """An action network with its preprocessing and postprocessing, for one video.

    Args:
        backend: Runs the network.
        card: The card of the network.
        class_indices: The allowed classes. Probabilities are normalized over all classes, so that
            allowing few classes raises no label's score.
        classify_actor: Gives an actor's log-probabilities [K + 1], as `ActorClassifier` does. The
            last, of no action, then follows those of the allowed classes.
    """

    def __init__(
        self,
        backend: Backend,
        card: ActionCard,
        class_indices: list[int],
        classify_actor: Callable[[ActorClip], np.ndarray] | None = None,
    ) -> None:
        self._backend, self._preprocessing = backend, card.preprocessing
        self._classify_actor = classify_actor
        self._class_indices = [*class_indices, -1] if classify_actor else class_indices
        self._allowed_mask = np.isin(range(len(card.classes)), class_indices)
        self._patch_store = PatchStore()
        self.has_box_head = card.config.boxes is not None
        # A window of samples holds `interleaved` clips, which alternate frames.
        self._window_length = card.preprocessing.frames * card.preprocessing.interleaved
        self.sample_interval = card.preprocessing.interval / card.preprocessing.interleaved

    def track_actors(self, frames: Iterable[Frame]) -> list[Trajectory]:
        """Return the actors in the `frames` of one shot, with class log-probabilities."""
        recorder = TrajectoryRecorder(create_actor_tracker(), self._patch_store)
        samples = (
            (frame.time, warp_image(frame.image, self._preprocessing.get_crop(frame.size)))
            for frame in sample_by_time(frames, self.sample_interval, self._window_length)
        )
        for window in split_into_clips(samples, self._window_length):
            pixels = np.stack([np.asarray(image) for _, image in window])
            self._process_window(pixels, [time for time, _ in window], recorder)
        return recorder.get_trajectories()

    def _process_window(
        self, pixels: np.ndarray, times: list[float], recorder: TrajectoryRecorder
    ) -> None:
        stride = self._preprocessing.interleaved
        clip_outputs = [
            self._backend.run(
                {"clips": pixels[None, offset::stride], "allowed": self._allowed_mask}
            )
            for offset in range(stride)
        ]
        for index, time in enumerate(times):
            frame_index, offset = divmod(index, stride)
            outputs = clip_outputs[offset]
            mask_logits = outputs["mask_logits"][0, frame_index]
            if self.has_box_head:
                centers, boxes = (outputs[name][0, frame_index] for name in ("centres", "boxes"))
                recorder.update(decode_centers(centers, boxes, mask_logits), time)
            else:
                log_probabilities = decode_activations(outputs["activations"][0])[
                    self._class_indices
                ]
                recorder.update(decode_mask(mask_logits), time, log_probabilities)
        if self.has_box_head:
            for offset, outputs in enumerate(clip_outputs):
                self._classify_actors(outputs, times[offset::stride], recorder)

    def _classify_actors(
        self, outputs: Arrays, times: list[float], recorder: TrajectoryRecorder
    ) -> None:
        """Route the capsules in each actor's boxes to the classes. Overlapping clips average."""
        actors = [
            observations_by_time
            for trajectory in recorder.get_trajectories(min_end_time=times[0])
            if (
                observations_by_time := {
                    observation.time: observation
                    for observation in trajectory[-self._window_length :]
                    if observation.time in times
                }
            )
        ]
        if not actors:
            return
        no_box = np.full(4, np.nan)
        boxes = [
            [actor[time].box if time in actor else no_box for time in times] for actor in actors
        ]
        inputs = {name: outputs[name] for name in ("child_poses", "child_activations")}
        class_outputs = self._backend.run(inputs | {"boxes": np.array(boxes, np.float32)})
        capsule_rows = decode_activations(class_outputs["activations"])
        for actor, row in zip(actors, capsule_rows, strict=True):
            if self._classify_actor:
                row = self._classify_actor(_create_actor_clip(actor, times, outputs, row))
            current = row[self._class_indices]
            for observation in actor.values():
                previous = observation.log_probabilities
                observation.log_probabilities = (
                    current if previous is None else (previous + current) / 2
                )


def _create_actor_clip(
    actor: dict[float, Observation],
    times: list[float],
    outputs: Arrays,
    log_probabilities: np.ndarray,
) -> ActorClip:
    feature_maps = outputs["features"][0]
    rows = (
        (time, item.box, item.score, pool_box_features(feature_maps[times.index(time)], item.box))
        for time, item in actor.items()
    )
    actor_times, boxes, scores, features = map(np.array, zip(*rows, strict=True))
    return ActorClip(actor_times, boxes, scores, features, log_probabilities)
