import tracemalloc
from types import SimpleNamespace

from PIL import Image

from capsight.batch.job import Job
from capsight.batch.pose import PoseOptions, PoseTask
from capsight.media.frame import Frame
from capsight.structures.poses import PoseFrame
from capsight.structures.skeleton import BODY
from tests.results.examples import create_person


class StubPredictor:
    card = SimpleNamespace(skeleton=BODY, units="mm", predicts_3d=True)

    def predict(self, frames, *_, **__):
        return (PoseFrame(frame.index, frame.time, (create_person(),)) for frame in frames)


def test_pose_memory_does_not_grow_with_frame_count(tmp_path, monkeypatch):
    options = PoseOptions(overlay=False, formats="csv,coco,trc")

    def measure_peak_bytes(frame_count):
        frames = (Frame.from_image(Image.new("RGB", (64, 48)), i, i, 1) for i in range(frame_count))
        job = Job(tmp_path / "missing.mp4", tmp_path / "a", options)
        monkeypatch.setattr(Job, "read_frames", lambda job, _: job.recorder.record(frames))
        tracemalloc.start()
        try:
            assert PoseTask(StubPredictor()).write_outputs(job) == "1 person"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(2)  # imports the writers' dependencies
    # Holding a frame's result in memory would take more than 1000 bytes.
    assert measure_peak_bytes(1000) - measure_peak_bytes(500) < 500 * 200
