"""Readers of action data sets."""
