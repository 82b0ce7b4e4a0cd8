"""Renders of a posable avatar, with exact 2D, 3D, depth and mask ground truth."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial.transform import Rotation

from capsight.structures.crop import Size
from capsight.synthetic.anatomy import Appearance, build_ellipsoids, compute_joints
from capsight.synthetic.raycast import cast_rays
from capsight.synthetic.rig import Body

# The mean azimuth and elevation of each named view, and their maximum jitter, in degrees.
VIEWS = {"front": (0, 5), "side": (90, 5), "top": (0, 75)}
_VIEW_JITTER = 30, 10


@dataclass(frozen=True)
class Camera:
    """A pinhole camera aimed at `target`. Its x axis points right, y down and z forward."""

    target: np.ndarray  # [3], meters
    distance: float
    azimuth: float  # radians; 0 faces the front of a body at rest
    elevation: float  # radians; above 0 looks down
    span: float  # the extent of the image's longer side at the target, in meters

    @classmethod
    def random(cls, rng: np.random.Generator, body: Body) -> Camera:
        """Sample a camera at any azimuth, with the framing of a loose person crop."""
        joints = compute_joints(body)
        low, high = joints.min(0), joints.max(0)
        span = (high - low).max() * rng.uniform(1.2, 1.45)
        angles = rng.uniform(0, math.tau), rng.normal(0.08, 0.17)
        return cls((low + high) / 2, rng.uniform(3.5, 10), *angles, span)

    def move_to_view(self, view: str, rng: np.random.Generator) -> Camera:
        """Sample a direction within one of VIEWS. "side" is left or right at random."""
        azimuth, elevation = np.radians(VIEWS[view] + rng.uniform(-1, 1, 2) * _VIEW_JITTER)
        return replace(self, azimuth=azimuth * rng.choice([-1, 1]), elevation=elevation)

    def compute_rotation(self) -> np.ndarray:
        """Return the world-to-camera rotation [3, 3]."""
        angles = -self.azimuth, math.pi + self.elevation
        return Rotation.from_euler("yx", angles).as_matrix()

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` [..., 3] from world to camera coordinates."""
        return (points - self.target) @ self.compute_rotation().T + (0, 0, self.distance)


@dataclass(frozen=True)
class Rendering:
    image: Image.Image
    joints_2d: np.ndarray  # [17, 2], pixels
    joints_3d: np.ndarray  # [17, 3], millimeters in the camera's frame
    depth: np.ndarray  # [H, W], millimeters along z; 0 on the background
    mask: np.ndarray  # [H, W]
    focal: float  # pixels; the principal point is the image center


def render(
    body: Body, appearance: Appearance, camera: Camera, background: Image.Image, light: np.ndarray
) -> Rendering:
    """Render an avatar over an RGB `background`, which sets the image size.

    `light` [3] is the direction toward the light source, in camera coordinates.
    """
    focal = max(background.size) * camera.distance / camera.span
    ellipsoids = build_ellipsoids(body, appearance)
    surface = cast_rays(
        camera.transform_points(ellipsoids.centers),
        camera.compute_rotation() @ ellipsoids.axes,
        focal,
        background.size,
    )
    mask = surface.ellipsoid_index >= 0
    diffuse = (surface.normal[mask] @ (light / np.linalg.norm(light))).clip(0)
    pixels = np.array(background)
    pixels[mask] = (
        255 * ellipsoids.colors[surface.ellipsoid_index[mask]] * (0.45 + 0.55 * diffuse[:, None])
    )
    joints = camera.transform_points(compute_joints(body))
    return Rendering(
        image=Image.fromarray(pixels),
        joints_2d=focal * joints[:, :2] / joints[:, 2:] + np.array(background.size) / 2,
        joints_3d=1000 * joints,
        depth=np.where(mask, 1000 * surface.depth, 0),
        mask=mask,
        focal=focal,
    )


def sample_light(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform((-1, -1, -1), (1, 0, -0.2))


def generate_background(rng: np.random.Generator, size: Size) -> Image.Image:
    """Return a procedural background of smooth gradients and random lines."""
    tints = rng.uniform(60, 200, (4, 4, 1)) + rng.normal(0, 18, (4, 4, 3))
    image = Image.fromarray(tints.clip(0, 255).astype(np.uint8)).resize(size)
    draw = ImageDraw.Draw(image, "RGBA")
    for _ in range(rng.integers(4, 16)):
        endpoints = (rng.uniform(-0.2, 1.2, (2, 2)) * size).ravel().tolist()
        color = (*rng.integers(256, size=3).tolist(), int(rng.integers(30, 160)))
        draw.line(endpoints, color, math.ceil(max(size) * rng.uniform(0.05, 0.4) ** 2))
    return image.filter(ImageFilter.BoxBlur(1))
