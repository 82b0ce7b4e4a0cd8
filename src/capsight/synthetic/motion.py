"""The four-motion clips of VideoCapsuleNet's Appendix A."""

import math
from dataclasses import dataclass

import numpy as np

MOTIONS = ("linear", "circular", "turn", "random")
SHAPES = ("circle", "square", "triangle")
FRAMES = 8
SIDE = 112
RATE = 8.0  # frames per second


@dataclass(frozen=True)
class MotionClip:
    """One shape moving on a black background. Lengths are in pixels and angles in radians."""

    motion: str
    shape: str
    size: float  # the circumradius
    colour: tuple[int, ...]
    speed: float  # the mean step between frames
    acceleration: float  # the last step is 1 + this times the mean, the first 1 - this
    direction: float  # of the first step; 0 is right and pi / 2 down
    noise: int  # the amplitude of uniform noise, in 8-bit levels
    rotation: float  # of the shape over the whole clip
    zoom: float  # the scale of the last frame over that of the first
    seed: int  # for the position, the turn, the initial angle and the noise

    @classmethod
    def random(cls, rng: np.random.Generator, motion: str) -> MotionClip:
        def sample_or_zero(limit: float) -> float:
            return rng.uniform(-limit, limit) * rng.integers(2)

        color = rng.uniform(0.05, 1, 3)
        return cls(
            motion=motion,
            shape=SHAPES[rng.integers(len(SHAPES))],
            size=rng.uniform(7, 18),
            colour=tuple((color / color.max() * rng.uniform(128, 255)).astype(int).tolist()),
            speed=rng.uniform(3, 9),
            acceleration=sample_or_zero(0.7),
            direction=rng.uniform(0, math.tau),
            noise=int(rng.integers(64)),
            rotation=sample_or_zero(math.pi),
            zoom=math.exp(sample_or_zero(0.4)),
            seed=int(rng.integers(2**63)),
        )

    def path(self) -> np.ndarray:
        """Return the shape's center in each frame, [FRAMES, 2]."""
        rng = np.random.default_rng(self.seed)
        step, turn_sign = np.arange(FRAMES - 1), rng.choice([-1, 1])
        lengths = self.speed * (1 + self.acceleration * np.linspace(-1, 1, len(step)))
        distances = np.cumsum(lengths) - lengths / 2 - lengths[0] / 2
        headings = (
            self.direction
            + turn_sign
            * {
                "linear": np.zeros(len(step)),
                "circular": distances / lengths.sum() * rng.uniform(0.5, 1) * math.tau,
                "turn": (step >= rng.integers(2, len(step) - 1))
                * rng.uniform(0.25, 0.75)
                * math.pi,
                "random": (step > 0) * rng.uniform(0, math.tau, len(step)),
            }[self.motion]
        )
        displacements = lengths[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
        path = np.cumsum([(0, 0), *displacements], 0)
        path -= (path.min(0) + path.max(0)) / 2
        max_offset = (SIDE / 2 / self._compute_scales().max() - self.size - path.max(0)).clip(0)
        return (
            SIDE / 2
            + (path + rng.uniform(-max_offset, max_offset)) * self._compute_scales()[:, None]
        )

    def render(self) -> tuple[np.ndarray, np.ndarray]:
        """Return uint8 frames [FRAMES, SIDE, SIDE, 3] and boolean masks [FRAMES, SIDE, SIDE]."""
        rng = np.random.default_rng([self.seed, 1])
        angles = rng.uniform(0, math.tau) + np.linspace(0, self.rotation, FRAMES)
        frames = rng.integers(-self.noise, self.noise + 1, (FRAMES, SIDE, SIDE, 3), np.int16)
        masks = np.zeros((FRAMES, SIDE, SIDE), bool)
        radii = self.size * self._compute_scales()
        for frame, mask, center, radius, angle in zip(
            frames, masks, self.path(), radii, angles, strict=True
        ):
            left, top = (center - radius - 1).clip(0, SIDE).astype(int)
            right, bottom = (center + radius + 2).clip(0, SIDE).astype(int)
            y, x = np.mgrid[top:bottom, left:right] + 0.5
            signed_distance = self._compute_signed_distance(
                x - center[0], y - center[1], radius, angle
            )
            mask[top:bottom, left:right] = signed_distance > 0
            coverage = (signed_distance + 0.5).clip(0, 1)[..., None]
            frame[top:bottom, left:right] += (coverage * self.colour).astype(np.int16)
        return frames.clip(0, 255).astype(np.uint8), masks

    def _compute_scales(self) -> np.ndarray:
        return self.zoom ** np.linspace(-0.5, 0.5, FRAMES)

    def _compute_signed_distance(
        self, x: np.ndarray, y: np.ndarray, radius: float, angle: float
    ) -> np.ndarray:
        """Positive inside the shape."""
        if self.shape == "circle":
            return radius - np.hypot(x, y)
        side_count = 4 if self.shape == "square" else 3
        normals = (angle + np.arange(side_count) * math.tau / side_count)[:, None, None]
        max_projection = (x * np.cos(normals) + y * np.sin(normals)).max(0)
        return radius * math.cos(math.pi / side_count) - max_projection
