"""Activity recognition from a track's 2D joints, in NumPy. `capsight.train.activity` trains it."""
