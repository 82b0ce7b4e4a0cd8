"""Poses, activity segments and kinematics in one pass."""
