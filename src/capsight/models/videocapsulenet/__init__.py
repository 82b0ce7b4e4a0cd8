"""VideoCapsuleNet."""
