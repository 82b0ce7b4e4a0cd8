"""The weights file, its model card, and the shipped weights."""
