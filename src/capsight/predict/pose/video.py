"""Detection, tracking and pose estimation combined, for one shot of a video.

On a detection frame, poses are estimated in the detected boxes and matched with the tracks. On
other frames each track is propagated: its pose is estimated in its predicted box.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from capsight.media.frame import Frame
from capsight.predict.pose.confidence import compute_confidences
from capsight.predict.pose.detector import Detector, detect_in_orientations
from capsight.predict.pose.estimator import Observation, PoseEstimator, Region, create_regions
from capsight.predict.pose.last_detection import LastDetection
from capsight.predict.pose.nms import pose_nms
from capsight.structures.boxes import box_iou, clip_box, square_box_iou
from capsight.structures.detections import Detections
from capsight.structures.poses import Person, PoseFrame
from capsight.tracking.background import BackgroundModel
from capsight.tracking.person_affinity import PersonAffinity
from capsight.tracking.scheduler import DetectionScheduler
from capsight.tracking.track import Track
from capsight.tracking.tracker import Tracker

# A detection below the first score only continues a track that it overlaps, as in ByteTrack.
_HIGH_DETECTION_SCORE, _MIN_DETECTION_SCORE = 0.35, 0.1
_MIN_LOW_SCORE_IOU = 0.4
_MIN_NEW_TRACK_CONFIDENCE = 0.2
# When no track is detected: of a detection in any orientation, and its product with the pose score.
_MIN_RECOVERY_SCORE, _MIN_RECOVERY_CONFIDENCE = 0.2, 0.15
# A track whose detection and pose scores once had this product is held on image evidence.
_MIN_CERTAIN_SCORE = 0.35
# Minimum pose scores: in a detected box, in a propagated one, and without the detector's support.
_MIN_DETECTED_SCORE, _MIN_PROPAGATED_SCORE, _MIN_UNSUPPORTED_SCORE = 0.05, 0.3, 0.7
_MIN_FOREGROUND_POSE_SCORE, _MIN_BOX_UPDATE_SCORE = 0.15, 0.4
_MIN_FOREGROUND_FRACTION, _MIN_POSSIBLE_FOREGROUND_FRACTION = 0.12, 0.5  # of a pose's box
_MAX_MISSED_SECONDS = 3.0
_MAX_SEARCH_SECONDS = 1.0  # for how long a lost track is propagated beside visible ones
_MAX_SEARCH_IOU = 0.6  # with another person, who would be found in its place
# A pose is estimated again if the IoU of its crop and the predicted crop is below this.
_MIN_CROP_IOU = 0.6
_MAX_BATCH_CROPS = 12  # of several frames. A detector run discards the rest of a batch
_TRACK_MASK_MARGIN = 0.1
_MAX_EXTRAPOLATION_SECONDS = 0.5


def create_person_tracker() -> Tracker:
    """Return a tracker with the association policy for people."""
    return Tracker(
        PersonAffinity(),
        max_missed_seconds=_MAX_MISSED_SECONDS,
        min_new_track_score=_MIN_NEW_TRACK_CONFIDENCE,
    )


class VideoPosePipeline:
    """Tracks the people of one shot, and runs the detector as often as its cost allows."""

    def __init__(self, estimator: PoseEstimator, detector: Detector, tracker: Tracker) -> None:
        self.estimator, self.detector, self.tracker = estimator, detector, tracker
        self.scheduler = DetectionScheduler(detector.cost)
        self._background = BackgroundModel()
        self._last_detections: dict[int, LastDetection] = {}  # by track id
        self._visible_ids: set[int] = set()  # in the previous frame
        self._supported_ids: set[int] = set()  # detected by the last run, and visible since

    def process_batch(self, frames: Sequence[Frame]) -> Iterator[PoseFrame]:
        """Yield the result of each of a few consecutive frames, whose crops are batched."""
        while frames:
            frame = frames[0]
            visible_tracks, lost_tracks = self._split_tracks(frame.time)
            frame_count = self.scheduler.count_frames_until_detection(
                frame.image, frame.time, visible_tracks, lost_tracks
            )
            if frame_count == 0:
                pose_frames = [self._detect_people(frame)]
            else:
                tracks = visible_tracks + self._select_unoccluded(
                    lost_tracks, visible_tracks, frame
                )
                frame_count = min(frame_count, max(1, _MAX_BATCH_CROPS // max(1, len(tracks))))
                pose_frames = list(self._propagate_tracks(frames[:frame_count], tracks))
            yield from pose_frames
            frames = frames[len(pose_frames) :]

    def _split_tracks(self, time: float) -> tuple[list[Track], list[Track]]:
        """Return the visible tracks, and the recently lost ones."""
        tracks = self.tracker.active_tracks
        lost_tracks = [track for track in tracks if track.id not in self._visible_ids]
        max_gap = _MAX_SEARCH_SECONDS if self._visible_ids else _MAX_MISSED_SECONDS
        return (
            [track for track in tracks if track.id in self._visible_ids],
            [track for track in lost_tracks if time - track.time <= max_gap],
        )

    def _select_unoccluded(
        self, tracks: list[Track], others: list[Track], frame: Frame
    ) -> list[Track]:
        if not (tracks and others):
            return tracks
        ious = box_iou(_predict_boxes(tracks, frame)[:, None], _predict_boxes(others, frame))
        return list(itertools.compress(tracks, ious.max(1) <= _MAX_SEARCH_IOU))

    def _detect_people(self, frame: Frame) -> PoseFrame:
        detections = self._filter_detections(frame)
        boxes = detections.boxes
        observations = self.estimator.observe_people(create_regions(frame.image, boxes))
        pose_scores = np.array([observation.person.score for observation in observations])
        rows = np.flatnonzero(pose_scores >= _MIN_DETECTED_SCORE).tolist()
        rows = [rows[index] for index in pose_nms([observations[row].person for row in rows])]
        poses = [observations[row].person for row in rows]
        scores = detections.scores[rows] * pose_scores[rows]
        detections = dataclasses.replace(
            _to_detections(poses),
            boxes=boxes[rows],
            scores=compute_confidences(boxes[rows], scores, frame.size),
            appearances=np.array([observations[row].appearance for row in rows]),
        )
        previous_track_count = self.tracker.track_count
        track_ids = self.tracker.update(detections, frame.time).track_ids
        assert track_ids is not None
        has_new_track = self.tracker.track_count > previous_track_count
        self.scheduler.record_detection(frame.image, frame.time, has_new_track)

        people = []
        for row, track_id, score in zip(rows, track_ids.tolist(), scores, strict=True):
            if track_id:
                box = clip_box(boxes[row], frame.size)
                previous = self._last_detections.get(track_id)
                max_score = max(score, previous.max_score) if previous else score
                self._last_detections[track_id] = LastDetection.create(
                    frame.image, box, observations[row], max_score
                )
                people.append(dataclasses.replace(observations[row].person, id=track_id, box=box))
        self._last_detections = {
            track.id: self._last_detections[track.id] for track in self.tracker.active_tracks
        }
        self._supported_ids = {person.id for person in people}
        missed_people = self._search_missed_tracks(frame, people)
        if people and not missed_people:  # otherwise an undetected person could become background
            self._background.update(frame.image, [person.box for person in people])
        return self._record_frame(frame, people, missed_people)

    def _filter_detections(self, frame: Frame) -> Detections:
        """Return the high-score detections, and the others that overlap a track without one."""
        detections = self.detector.detect(frame.image, _MIN_DETECTION_SCORE)
        is_retained = detections.scores >= _HIGH_DETECTION_SCORE
        tracks = list(itertools.chain(*self._split_tracks(frame.time)))
        if tracks and len(detections):
            ious = box_iou(detections.boxes[:, None], _predict_boxes(tracks, frame))
            overlaps = ious >= _MIN_LOW_SCORE_IOU
            is_retained[overlaps.argmax(0)[overlaps.any(0)]] = True
        elif len(detections):  # without any track, the best detection's pose decides
            is_retained[0] = detections.scores[0] >= _MIN_NEW_TRACK_CONFIDENCE
        if tracks and not (detections.scores[is_retained] >= _MIN_RECOVERY_SCORE).any():
            recovered = self._recover_person(frame)
            return recovered if len(recovered) else detections[is_retained]
        return detections[is_retained]

    def _recover_person(self, frame: Frame) -> Detections:
        """Return at most one detection, also of a person who lies, that its pose confirms."""
        detections = detect_in_orientations(self.detector, frame.image, _MIN_RECOVERY_SCORE)
        observations = self.estimator.observe_people(
            [Region(frame.image, tuple(box)) for box in detections.boxes]
        )
        scores = detections.scores * [observation.person.score for observation in observations]
        rows = np.argsort(-scores)[:1]
        return detections[rows[scores[rows] >= _MIN_RECOVERY_CONFIDENCE]]

    def _search_missed_tracks(self, frame: Frame, detected_people: list[Person]) -> list[Person]:
        """Return the people whom the detector missed, and who are evident without it."""
        tracks = list(itertools.chain(*self._split_tracks(frame.time)))
        tracks = self._select_unoccluded(
            [track for track in tracks if track.id not in self._supported_ids],
            [track for track in self.tracker.active_tracks if track.id in self._supported_ids],
            frame,
        )
        (observations,) = self._observe_tracks([frame], tracks, len(detected_people))
        return self._accept_poses(frame, observations, detected_people)[0]

    def _propagate_tracks(
        self, frames: Sequence[Frame], tracks: list[Track]
    ) -> Iterator[PoseFrame]:
        """Yield results up to the first frame that needs the detector."""
        for frame, observations in zip(frames, self._observe_tracks(frames, tracks), strict=True):
            people, has_drift = self._accept_poses(frame, observations)
            is_any_lost = not self._supported_ids <= {person.id for person in people}
            self.scheduler.record_propagation()
            if (has_drift or is_any_lost) and self.scheduler.request_detection():
                yield self._detect_people(frame)
                return
            yield self._record_frame(frame, [], people)

    def _observe_tracks(
        self, frames: Sequence[Frame], tracks: list[Track], other_count: int = 0
    ) -> list[list[Observation]]:
        """Return, for each frame, the pose of each track in its predicted box."""
        mask_margin = _TRACK_MASK_MARGIN if len(tracks) + other_count > 1 else None
        regions = [
            Region(frame.image, clip_box(box, frame.size), mask_margin)
            for frame in frames
            for box in _predict_boxes(tracks, frame)
        ]
        region_tracks = tracks * len(frames)
        observations = self.estimator.observe_people(regions)
        observations = [*map(self._assign_track, observations, region_tracks, regions, strict=True)]
        retry_regions = {
            index: region._replace(box=person.box)
            for index, (region, (person, _)) in enumerate(zip(regions, observations, strict=True))
            if person.score >= _MIN_FOREGROUND_POSE_SCORE
            and square_box_iou(np.array(region.box), np.array(person.box)) < _MIN_CROP_IOU
        }
        retries = self.estimator.observe_people([*retry_regions.values()])
        for index, retry in zip(retry_regions, retries, strict=True):
            if retry.person.score > observations[index].person.score:
                observations[index] = self._assign_track(
                    retry, region_tracks[index], regions[index]
                )
        count = len(tracks)
        return [observations[index * count : (index + 1) * count] for index in range(len(frames))]

    def _assign_track(self, observation: Observation, track: Track, region: Region) -> Observation:
        """Give a pose the id of `track`, and the box that the detector would give it."""
        person = observation.person
        moved_box = self._last_detections[track.id].convert_joint_box(person.box)
        # An uncertain pose covers a part of the body, to which the next crop must not shrink.
        is_certain = person.score >= _MIN_BOX_UPDATE_SCORE
        box = clip_box(moved_box if is_certain else track.box, region.image.size)
        return observation._replace(person=dataclasses.replace(person, id=track.id, box=box))

    def _accept_poses(
        self,
        frame: Frame,
        observations: list[Observation],
        detected_people: Sequence[Person] = (),
    ) -> tuple[list[Person], bool]:
        """Return the credible propagated poses, and whether a supported track may have drifted."""
        candidates, has_drift = [], False
        for observation in observations:
            person = observation.person
            last_detection = self._last_detections[person.id]
            is_similar = last_detection.is_similar(observation)
            # A pose that was uncertain in its detected box is not expected to improve.
            min_score = min(_MIN_PROPAGATED_SCORE, last_detection.observation.person.score / 2)
            if person.id in self._supported_ids:
                is_credible = person.score >= min_score
                has_drift |= not (
                    is_similar or last_detection.is_stationary(observation, frame.image)
                )
            else:
                is_credible = is_similar and person.score >= _MIN_UNSUPPORTED_SCORE
            if not is_credible and last_detection.max_score >= _MIN_CERTAIN_SCORE:
                is_credible = self._has_image_evidence(frame, observation, min_score)
            if is_credible:
                candidates.append((last_detection.compute_distance(observation), person))
        # Of two tracks on one person, the one that looks more like them continues.
        candidates.sort(key=lambda candidate: candidate[0])
        people = [*detected_people, *(person for _, person in candidates)]
        indices = pose_nms(people)
        return [people[index] for index in indices if index >= len(detected_people)], has_drift

    def _has_image_evidence(self, frame: Frame, observation: Observation, min_score: float) -> bool:
        """Test the pixels of a pose, since both networks are uncertain of a person who falls."""
        person = observation.person
        if person.score < min(min_score, _MIN_FOREGROUND_POSE_SCORE):
            return False
        low, high = self._background.compute_foreground_bounds(frame.image, person.box)
        if low >= _MIN_FOREGROUND_FRACTION:
            return True
        last_detection = self._last_detections[person.id]
        return person.score >= min_score and (
            last_detection.is_stationary(observation, frame.image)
            or (
                high >= _MIN_POSSIBLE_FOREGROUND_FRACTION and last_detection.is_similar(observation)
            )
        )

    def _record_frame(
        self, frame: Frame, detected_people: list[Person], propagated_people: list[Person]
    ) -> PoseFrame:
        self.tracker.correct_tracks(_to_detections(propagated_people), frame.time)
        people = sorted(detected_people + propagated_people, key=lambda person: person.id)
        self._visible_ids = {person.id for person in people}
        self._supported_ids &= self._visible_ids
        return PoseFrame(frame.index, frame.time, tuple(people))


def _predict_boxes(tracks: Sequence[Track], frame: Frame) -> np.ndarray:
    return np.array([track.predict_box(frame.time, _MAX_EXTRAPOLATION_SECONDS) for track in tracks])


def _to_detections(people: Sequence[Person]) -> Detections:
    return Detections(
        boxes=np.reshape([person.box for person in people], (-1, 4)),
        scores=np.array([person.score for person in people]),
        keypoints=np.array([person.joints_2d for person in people]),
        keypoint_scores=np.array([person.joint_scores for person in people]),
        track_ids=np.array([person.id for person in people]),
    )
