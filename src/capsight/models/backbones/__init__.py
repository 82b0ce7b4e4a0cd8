"""Pretrained image backbones."""
