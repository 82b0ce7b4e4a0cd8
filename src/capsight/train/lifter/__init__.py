"""Training of the temporal lifter: `python -m capsight.train.lifter --help`."""
