"""Data set checks before training: counts, problems and a contact sheet."""
