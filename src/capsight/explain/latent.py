"""A t-SNE embedding of the joint capsules: CapsulePose's Figure 7."""

from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from capsight.data.samples import PoseSample
from capsight.errors import CapsightError
from capsight.media.warp import warp_image
from capsight.predict import PosePredictor

_PERPLEXITY = 30
_LEGEND_ROWS = 22


def compute_joint_capsules(predictor: PosePredictor, samples: Iterable[PoseSample]) -> np.ndarray:
    """Return the capsule poses [N, J, 16]."""
    poses = []
    for sample in samples:
        crop = predictor.card.preprocessing.get_crop(sample.image.size, sample.box)
        images = np.asarray(warp_image(sample.image, crop))[None]
        poses.append(predictor.backend.run({"images": images}, ["poses"])["poses"])
    return np.concatenate(poses).reshape(len(poses), -1, 16)


def compute_cluster_metrics(capsules: np.ndarray) -> dict[str, float]:
    """Measure how well poses [N, J, 16] cluster by joint, in all 16 dimensions."""
    from sklearn.metrics import silhouette_score
    from sklearn.neighbors import NearestNeighbors

    sample_count, joint_count, _ = capsules.shape
    if sample_count < 2 or joint_count < 2:
        raise CapsightError(
            f"the latent space needs at least 2 samples and 2 joints, "
            f"not {sample_count} and {joint_count}"
        )
    points, labels = capsules.reshape(-1, 16), np.tile(np.arange(joint_count), sample_count)
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]
    return {
        "silhouette": float(silhouette_score(points, labels)),
        "nearest_is_same_joint": float((labels[nearest] == labels).mean()),
    }


def draw_latent(capsules: np.ndarray, joints: tuple[str, ...]) -> Figure:
    from sklearn.manifold import TSNE

    points = capsules.reshape(-1, 16)
    perplexity = min(_PERPLEXITY, len(points) / 4)
    embedding = TSNE(perplexity=perplexity, random_state=0).fit_transform(points)
    figure = Figure((6, 4.2), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], title="Joint capsules, by t-SNE")
    colormap = colormaps["tab20"]
    for index, joint in enumerate(joints):
        cycle, color_index = divmod(index, colormap.N)
        style = {"color": colormap(color_index), "marker": "o^sD"[cycle % 4], "linewidths": 0}
        x, y = embedding[index :: len(joints)].T
        axes.scatter(x, y, 5, label=joint.replace("$", r"\$"), **style)  # type: ignore[arg-type]
    column_count = 1 + (len(joints) - 1) // _LEGEND_ROWS
    figure.legend(loc="outside right center", ncols=column_count, fontsize=8, markerscale=3)
    return figure
