"""Pose prediction."""
