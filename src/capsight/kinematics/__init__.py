"""3D motion from a track of 2D joints: a fitted skeleton, joint angles, repetitions and gait."""

from capsight.kinematics.analyzer import MAX_DELAY_SECONDS, TrackAnalyzer, analyze_track

__all__ = ["MAX_DELAY_SECONDS", "TrackAnalyzer", "analyze_track"]
