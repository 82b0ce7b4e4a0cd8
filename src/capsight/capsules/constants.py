"""Constants of the routing equations, shared by all backends."""

POSE_SIZE = 16
EPSILON = 1e-7
# Too small to change a result; keeps the derivative of a square root finite at zero.
MIN_VARIANCE = 1e-16
