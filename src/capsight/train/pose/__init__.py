"""Sampler and loss of CapsulePose."""
