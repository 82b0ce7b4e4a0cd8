"""Readers and writers of result, label and settings files."""
