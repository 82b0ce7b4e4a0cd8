"""Decoding and encoding. Images are upright RGB Pillow images."""
