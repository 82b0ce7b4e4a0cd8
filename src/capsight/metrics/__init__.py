"""Metrics of predictions against ground truth, as pure functions of arrays."""
