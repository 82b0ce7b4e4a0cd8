"""Time and memory against plain PyTorch: `python -m benchmarks`."""
