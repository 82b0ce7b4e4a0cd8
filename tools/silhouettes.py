"""Model-labelled silhouettes for an action set that has only boxes, from SAM 2.1.

    pip install transformers
    python tools/silhouettes.py jhmdb silhouettes/jhmdb.jsonl

The recipe key `silhouettes` takes the files. Test videos are never labelled.
"""

import itertools
import json
import os
from pathlib import Path

import cyclopts
import numpy as np
import torch
from PIL import Image

from capsight.data.recognise import open_data
from capsight.data.samples import ActionData
from capsight.media.warp import warp_image
from capsight.structures.crop import Crop
from capsight.structures.tubes import Mask
from capsight.weights.hub import PINNED_REVISIONS

_MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 384  # SAM was trained at 1024, but the actors have fewer pixels than this
_MARGIN = 1.5
_STORED_SIDE = 64
_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def main(data: Path, out: Path, *, each: int = 4) -> None:
    """Label `each` boxes per track, as lines of video, track, frame, mask size and counts."""
    if out.exists():
        raise SystemExit(f"{out}: the file exists")
    # The Hugging Face client reads these at import.
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    from transformers import Sam2Config, Sam2Model

    revision = PINNED_REVISIONS[_MODEL].name
    config = Sam2Config.from_pretrained(_MODEL, revision=revision)
    config.vision_config.backbone_feature_sizes = [[_SIDE // step] * 2 for step in (4, 8, 16)]
    config.prompt_encoder_config.image_size = _SIDE
    model = Sam2Model.from_pretrained(_MODEL, config=config, revision=revision).eval()
    videos = open_data(data, validation=0)
    assert isinstance(videos, ActionData)
    with out.open("w") as file:
        for sample in videos.splits["train"]:
            selected = {
                (track_index, int(track.indices[int((segment + 0.5) / each * len(track.indices))]))
                for (track_index, track), segment in itertools.product(
                    enumerate(sample.tracks), range(each)
                )
            }
            for frame, (track_index, track) in itertools.product(
                sample.frames(), enumerate(sample.tracks)
            ):
                if (track_index, frame.index) in selected:
                    box = np.multiply(track.get_box(frame.index), frame.size * 2)
                    if mask := _segment_box(model, frame.image, box):
                        row = [sample.name, track_index, frame.index, mask.size, mask.counts]
                        print(json.dumps(row), file=file, flush=True)


@torch.inference_mode()
def _segment_box(model: torch.nn.Module, image: Image.Image, box: np.ndarray) -> Mask | None:
    crop = Crop.square_around(tuple(box), _SIDE, _MARGIN)
    pixels = (np.asarray(warp_image(image, crop)) / 255 - _MEAN) / _STD
    corners = crop.to_crop(box.reshape(2, 2)).ravel()
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(
            pixel_values=torch.tensor(pixels).float().movedim(-1, 0)[None],
            input_boxes=torch.tensor(corners * _SIDE).float()[None, None],
            multimask_output=False,
        ).pred_masks[0, 0, 0]
    scores = Image.fromarray(logits.float().numpy())
    box_scores = scores.resize((_STORED_SIDE,) * 2, box=tuple(corners * scores.width))
    mask = np.asarray(box_scores) > 0
    # Reject masks that are nearly empty or that fill the box.
    return Mask.encode(mask) if 0.15 < mask.mean() < 0.85 else None


if __name__ == "__main__":
    cyclopts.run(main)
