"""An image, its heatmaps, and predicted and ground-truth joints: CapsulePose's Figure 10."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsight.data.samples import PoseSample
from capsight.draw.canvas import get_joint_colors
from capsight.evaluate.pose_records import predict_people
from capsight.predict import PosePredictor
from capsight.structures.skeleton import Skeleton

_TILE_INCHES = 1.9


def draw_panel(
    predictor: PosePredictor, sample: PoseSample, label_skeleton: Skeleton | None
) -> Figure:
    """Draw one sample. `label_skeleton` is None if it has no ground truth."""
    boxes = "whole" if sample.box is None else [sample.box]
    (person,) = predict_people(predictor, sample.image, boxes, heatmaps=True)
    assert person.heatmaps is not None
    maps, (x1, y1, x2, y2) = person.heatmaps.maps, person.heatmaps.box
    poses = {"predicted": (predictor.card.skeleton, person.joints_2d, person.joints_3d)}
    if label_skeleton:
        poses["true"] = label_skeleton, sample.joints_2d, sample.joints_3d
    poses_3d = {
        name: (skeleton, joints_3d)
        for name, (skeleton, _, joints_3d) in poses.items()
        if joints_3d is not None
    }
    tile_count = 2 + len(poses) + len(poses_3d)
    figure = Figure((_TILE_INCHES * tile_count, _TILE_INCHES + 0.3), layout="constrained")

    def add_tile(title: str, projection: str | None = None) -> Any:
        axes = figure.add_subplot(1, tile_count, len(figure.axes) + 1, projection=projection)
        axes.set_title(title, fontsize=10)
        return axes

    def add_image_tile(title: str) -> Any:
        axes = add_tile(title)
        axes.imshow(sample.image, extent=(0, *sample.image.size, 0))
        axes.set(xlim=(x1, x2), ylim=(y2, y1), xticks=[], yticks=[], facecolor="black")
        return axes

    add_image_tile("input")
    if predictor.card.config.predicts_depth:
        add_image_tile("depth").imshow(maps[0], "gray", vmin=0, vmax=1, extent=(x1, x2, y2, y1))
    else:  # each map is normalized, so that the sharpest one does not hide the others
        peaks = maps.max((1, 2), keepdims=True).clip(1e-9)
        add_image_tile("heatmaps").imshow((maps / peaks).max(0), "magma", extent=(x1, x2, y2, y1))
    for name, (skeleton, joints_2d, _) in poses.items():
        _draw_skeleton(add_image_tile(f"{name} 2D"), skeleton, joints_2d)
    limit = max((np.nanmax(np.abs(joints)) for _, joints in poses_3d.values()), default=0)
    for name, (skeleton, joints) in poses_3d.items():
        axes = add_tile(f"{name} 3D", "3d")
        _draw_skeleton(axes, skeleton, joints[:, [0, 2, 1]] * (1, 1, -1))  # y is down, z is depth
        axes.set(xlim=(-limit, limit), ylim=(-limit, limit), zlim=(-limit, limit))
        axes.set(xticks=[], yticks=[], zticks=[])
        axes.set_box_aspect((1, 1, 1), zoom=1.1)
        axes.view_init(elev=12)
    return figure


def _draw_skeleton(axes: Any, skeleton: Skeleton, joints: np.ndarray) -> None:
    colors = np.divide(get_joint_colors(skeleton), 255)
    for start, end in skeleton.edges:
        axes.plot(*joints[[start, end]].T, color=colors[end])
    axes.plot(*joints.T, ".", color="0.6", markersize=3)
