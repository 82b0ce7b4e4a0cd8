"""Rendering of results onto images."""
