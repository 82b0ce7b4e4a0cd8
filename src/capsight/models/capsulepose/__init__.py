"""CapsulePose."""
