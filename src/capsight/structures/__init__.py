"""Detections, skeletons, results and crop geometry, in NumPy.

Pixel (row, column) covers x from column to column + 1 and y from row to row + 1.
A box is (x1, y1, x2, y2) and a size is (width, height).
"""
