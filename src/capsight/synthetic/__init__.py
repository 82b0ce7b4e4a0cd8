"""Generated inputs with exact ground truth: moving shapes, and a posable human avatar."""
