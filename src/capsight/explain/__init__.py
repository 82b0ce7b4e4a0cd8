"""The papers' visualizations of capsules, and the metrics that go with them, for any model."""
