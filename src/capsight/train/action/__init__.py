"""Sampler and loss of VideoCapsuleNet."""
