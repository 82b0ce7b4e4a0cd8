"""A convolution layer that computes what PyTorch's does, in fewer operations on a CPU."""

from capsight.convolution.layer import Convolution

__all__ = ["Convolution"]
