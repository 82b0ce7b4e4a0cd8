"""Variants of one recipe, each trained over several seeds and compared in a table."""
