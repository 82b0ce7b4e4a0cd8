"""Readers of pose data sets."""
