"""Training of the activity classifier: the shipped weights, and a user's own classes."""
