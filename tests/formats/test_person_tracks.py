import numpy as np
import pytest

from capsight.formats.person_tracks import PersonTrack, ResampledTrack


@pytest.mark.parametrize("jitter", [0, 0.03])
@pytest.mark.parametrize("chunk_size", [1, 7])
def test_resampling_in_chunks_equals_resampling_at_once(tmp_path, monkeypatch, jitter, chunk_size):
    rng = np.random.default_rng(0)
    indices = np.flatnonzero(rng.random(60) < 0.7)
    times = indices / 25 + rng.uniform(0, jitter, len(indices))
    rng.random((len(indices), 3)).tofile(tmp_path / "values")
    track = ResampledTrack(PersonTrack(1, indices, times, tmp_path / "values"), None)
    (expected,) = track.generate_chunks()
    monkeypatch.setattr("capsight.formats.person_tracks._CHUNK_LENGTH", chunk_size)
    for parts, whole in zip(zip(*track.generate_chunks(), strict=True), expected, strict=True):
        np.testing.assert_allclose(np.concatenate(parts), whole)
