"""Writers of CVAT and COCO test data."""

import json
import zipfile

import numpy as np
from PIL import Image

from tests.data.write_published import make_actor_frames, write_video

BOX = 'xtl="40.00" ytl="20.00" xbr="80.00" ybr="60.00"'  # `ACTOR`, at 128x96
PAW_JOINTS = ["nose", "left_paw", "right_paw", "tail"]


def make_shape_xml(frame, tag="box", fields=BOX, outside=0, **attributes):
    inner = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in attributes.items())
    return f'<{tag} frame="{frame}" outside="{outside}" occluded="0" {fields}>{inner}</{tag}>\n'


def make_track_xml(label, shapes, fields='id="0"'):
    return f'<track {fields} label="{label}" source="manual">\n{"".join(shapes)}</track>\n'


def make_task_xml(source, size=10, start=0, step=1, number=1, subset="default", labels=""):
    return (
        f"<task><id>{number}</id><name>task {number}</name><size>{size}</size>"
        f"<subset>{subset}</subset><start_frame>{start}</start_frame>"
        f"<stop_frame>{start + (size - 1) * step}</stop_frame>"
        f"<frame_filter>{f'step={step}' * (step > 1)}</frame_filter><labels>{labels}</labels>"
        "<original_size><width>128</width><height>96</height></original_size>"
        f"<source>{source}</source></task>\n"
    )


def make_annotations_xml(meta, *tracks):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    return f"{head}<meta>{meta}</meta>\n{''.join(tracks)}</annotations>\n"


def write_export(path, xml):
    """Write an XML file or a zip, depending on the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("annotations.xml", xml)
    else:
        path.write_text(xml, "utf-8")
    return path


def write_cvat(directory, classes=("jump", "wave"), videos=3, length=16):
    """For each class, videos at half the labels' size, each with its XML or zip beside it."""
    for number, label in enumerate(classes):
        for index in range(videos):
            name = f"{label}_{index}"
            write_video(directory / f"{name}.mp4", make_actor_frames(length, number % 3))
            shapes = [
                make_shape_xml(frame, outside=int(frame == length - 2))
                for frame in range(2, length - 1)
            ]
            xml = make_annotations_xml(
                make_task_xml(f"{name}.mp4", length), make_track_xml(label, shapes)
            )
            write_export(directory / f"{name}{'.zip' if index % 2 else '.xml'}", xml)
    return directory


def make_coco_keypoints(names):
    """One animal on each 128x96 image; its right paw is hidden and its tail has no label."""
    keypoints = [60, 24, 2, 76, 56, 2, 44, 56, 1, 9, 9, 0]
    category = {
        "id": 3,
        "name": "cat",
        "keypoints": PAW_JOINTS,
        "skeleton": [[1, 2], [1, 3], [1, 4]],
    }
    images = [{"id": i, "file_name": n, "width": 128, "height": 96} for i, n in enumerate(names)]
    annotation_list = [
        {"image_id": i, "category_id": 3, "keypoints": list(keypoints), "bbox": [40, 20, 40, 40]}
        for i in range(len(names))
    ]
    return {"images": images, "annotations": annotation_list, "categories": [category]}


def write_coco(directory, names=None, subset="default", content=None):
    """The images are half the labels' size."""
    names = names or [f"photo_{number}.jpg" for number in range(10)]
    for name in names:
        path = directory / "images" / subset / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.ascontiguousarray(make_actor_frames(1)[0])).save(path)
    (directory / "annotations").mkdir(exist_ok=True)
    text = json.dumps(content or make_coco_keypoints(names), ensure_ascii=False, indent=1)
    (directory / "annotations" / f"person_keypoints_{subset}.json").write_text(text, "utf-8")
    return directory
