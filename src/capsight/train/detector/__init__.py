"""Sampler, loss and validation of the person detector."""
