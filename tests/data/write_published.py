"""Writers of small data sets in the published layouts."""

import itertools
import pickle

import numpy as np
from PIL import Image
from scipy.io import savemat

from capsight.media.overlay import open_overlay_writer
from capsight.media.sources import read_frames
from capsight.synthetic.rig import ADULT

ACTOR = np.array([20 / 64, 10 / 48, 40 / 64, 30 / 48])
LSP_JOINTS = np.column_stack([np.arange(14) + 3.5, 2 * np.arange(14) + 5.5])


def write_lsp(directory, numbers, extended=False):
    """The first joint of every image is marked as hidden."""
    (directory / "images").mkdir(parents=True)
    for number in numbers:
        name = f"im{number:05}.jpg" if extended else f"im{number:04}.jpg"
        Image.new("RGB", (30, 40), (number % 256, 0, 0)).save(directory / "images" / name)
    hidden = np.arange(14) == 0
    rows = np.tile(
        np.column_stack([LSP_JOINTS, ~hidden if extended else hidden]), (max(numbers), 1, 1)
    )
    savemat(directory / "joints.mat", {"joints": rows.transpose(1, 2, 0) if extended else rows.T})
    return directory


def count_samples(data):
    return [len(data.splits[split]) for split in ("train", "validation", "test")]


def make_actor_frames(count, channel=0, size=(64, 48)):
    """Frames in which a bright square fills the fractions `ACTOR` of the image."""
    width, height = size
    pixels = np.zeros((count, height, width, 3), np.uint8)
    x1, y1, x2, y2 = np.rint(ACTOR * (size * 2)).astype(int)
    pixels[:, y1:y2, x1:x2, channel] = 255
    return pixels


def write_video(path, pixels, fps=12, times=None):
    """H.264, whatever the path's suffix. `times` are timestamps in frames, which may have gaps."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_overlay_writer(path.with_suffix(".mp4")) as write:
        for frame in read_frames(pixels, fps=fps):
            frame.time = times[frame.index] / fps if times else frame.time
            write(frame.image, frame)
    return path.with_suffix(".mp4").rename(path)


def write_frames(directory, pixels, pattern="{:05}.png", numbers=None):
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in zip(numbers or range(1, len(pixels) + 1), pixels, strict=True):
        Image.fromarray(image).save(directory / pattern.format(number))
    return directory


def write_act(path, labels, videos):
    """`videos` maps a name to its class's number, its length, its tubes' frames and a test flag."""
    content = {"labels": labels, "gttubes": {}, "nframes": {}, "resolution": {}}
    content |= {"train_videos": [[]], "test_videos": [[]]}
    for name, (number, length, spans, is_test) in videos.items():
        tubes = [np.array([[i + 1, 40, 20, 79, 59] for i in span], np.float32) for span in spans]
        content["gttubes"][name] = {number: tubes}
        content["nframes"][name], content["resolution"][name] = length, (96, 128)
        content["test_videos" if is_test else "train_videos"][0].append(name)
    path.write_bytes(pickle.dumps(content, protocol=2))


def write_jhmdb(directory, sources=5, pickled=True, puppets=False, length=6):
    """Two clips from each source video, the last source for testing; at half the labels' size.

    The labels run one frame past the videos. A puppet is the upper left half of its box.
    """
    labels, videos = ["kick_ball", "wave"], {}
    masks = np.zeros((96, 128, length + 1), np.uint8)
    masks[20:60, 40:80] = np.tri(40, dtype=np.uint8)[::-1, :, None]
    (directory / "splits").mkdir(parents=True)
    for number, label in enumerate(labels):
        lines = []
        for source, part in itertools.product(range(sources), range(2)):
            stem = f"film_{source}.2_{label}_f_cm_np1_fr_med_{part}"
            name, is_test = f"{label}/{stem}", source == sources - 1
            videos[name] = number, length + 1, [range(length + 1)], is_test
            lines.append(f"{stem}.avi {1 + is_test}\n")
            write_video(
                directory / "ReCompress_Videos" / f"{name}.mp4", make_actor_frames(length, number)
            )
            if puppets:
                (directory / "puppet_mask" / name).mkdir(parents=True)
                savemat(directory / "puppet_mask" / name / "puppet_mask.mat", {"part_mask": masks})
        (directory / "splits" / f"{label}_test_split1.txt").write_text("".join(lines))
    if pickled:
        write_act(directory / "JHMDB-GT.pkl", labels, videos)
    return directory


def write_ucf101(directory, form="pyannot", frames=False, length=20):
    """Groups 1 (test) and 8 to 11 of two classes. `form` is pyannot, mat or act.

    The action lasts from frame 2 to the last but two.
    """
    labels, span = ["Biking", "Diving"], range(2, length - 2)
    boxes = np.tile(np.array([101, 51, 100, 100], np.uint8), (len(span), 1))
    videos, pickled, structs = {}, {}, {True: [], False: []}
    for (number, label), group in itertools.product(enumerate(labels), [1, 8, 9, 10, 11]):
        name, pixels = f"{label}/v_{label}_g{group:02}_c01", make_actor_frames(length, number)
        if frames:
            write_frames(directory / "rgb-images" / name, pixels)
            write_frames(directory / "brox-images" / name, 0 * pixels)
        else:
            write_video(directory / "UCF-101" / f"{name}.avi", pixels, fps=25)
        videos[name] = number, length, [span], group == 1
        tube = {"sf": span.start, "ef": span.stop, "label": number, "boxes": boxes}
        pickled[name] = {"numf": np.uint16(length), "label": number, "annotations": [tube]}
        tube = {"sf": span.start + 1, "ef": span.stop, "class": number + 1, "boxes": boxes}
        structs[group == 1].append((length, name, tube))
    if form == "act":
        write_act(directory / "UCF101v2-GT.pkl", labels, videos)
    elif form == "pyannot":
        (directory / "pyannot.pkl").write_bytes(pickle.dumps(pickled, protocol=2))
    else:
        for is_test, rows in structs.items():
            annot = np.array(rows, [("num_imgs", "O"), ("name", "O"), ("tubes", "O")])
            savemat(directory / f"{'test' if is_test else 'train'}Annot.mat", {"annot": annot})
    return directory


def write_ucf_sports(directory, pickled=False, length=10):
    """Videos 1 (test) and 5 to 7 of two classes; the original lifting videos have no images."""
    videos = {}
    kinds = enumerate(["Diving-Side", "Lifting"])
    for (number, kind), video_number in itertools.product(kinds, [1, 5, 6, 7]):
        pixels, parent = (
            make_actor_frames(length, number),
            directory / "ucf action" / kind / f"{video_number:03}",
        )
        if pickled:
            name = f"{len(videos) + 1:03}"
            videos[name] = number, length, [range(length)], video_number == 1
            write_frames(directory / "Frames" / name, pixels, "{:06}.jpg")
            continue
        write_video(parent / f"25{number}{video_number}-5_70133.avi", pixels)
        if kind != "Lifting":
            write_frames(parent, pixels, f"25{number}{video_number}-5_7{{:04}}.jpg")
        (parent / "gt").mkdir()
        for frame in range(1, length + 1):
            file = parent / "gt" / f"25{number}{video_number}-5_7{frame:04}.tif.txt"
            file.write_text("20\t10\t20\t20\tdiving")
    if pickled:
        write_act(directory / "UCFSports-GT.pkl", ["Diving", "Lifting"], videos)
    return directory


def write_mocap(directory, subject="01"):
    """Two frames: at rest, and with the left thigh rotated 90 degrees about its own x axis."""
    lines = [":units", "  length 0.45", ":bonedata"]
    for bone in ADULT[1:]:
        length = np.linalg.norm(bone.offset)
        lines += ["  begin", f"    name {bone.name}", f"    length {length / 0.056444}"]
        lines += ["    direction " + " ".join(str(part / length) for part in bone.offset)]
        lines += (
            ["    axis 0 90 0 XYZ", "    dof rx rz"]
            if bone.name == "lfemur"
            else ["    axis 0 0 0 XYZ"]
        )
        lines += ["  end"]
    lines += [
        ":hierarchy",
        "  begin",
        *(f"    {bone.parent} {bone.name}" for bone in ADULT[1:]),
        "  end",
    ]
    (directory / subject).mkdir(parents=True)
    (directory / subject / f"{subject}.asf").write_text("\n".join(lines))
    clip = (
        "# a comment\n:DEGREES\n1\nroot 1 2 3 0 0 0\nlfemur 0 0\n2\nroot 1 2 3 0 0 0\nlfemur 90 0\n"
    )
    (directory / subject / f"{subject}_01.amc").write_text(clip)
    return directory
