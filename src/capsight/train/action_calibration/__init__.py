"""Post-training steps for an action model: its actor head, and its ranges for int8."""
