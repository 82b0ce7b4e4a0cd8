"""Prediction on many inputs, with file output."""
