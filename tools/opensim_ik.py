"""Scale an OpenSim model to a Capsight TRC file, and run inverse kinematics.

Usage: python opensim_ik.py Rajagopal2016.osim clip.mp4.markers.xml clip.mp4.person1.trc OUTPUT

It needs only the `opensim` package, and runs on Python 3.11 or later, apart from Capsight.
OUTPUT is a new directory, for scaled.osim and one ik<number>.mot per interval between gaps.
"""

import itertools
import sys
from pathlib import Path

import opensim

# Each measurement's marker pairs, and the bodies that it scales.
MEASUREMENTS = {
    "pelvis": ([("RHip", "LHip")], ["pelvis"]),
    "torso": ([("Hip", "Thorax"), ("RShoulder", "LShoulder")], ["torso"]),
    **{
        f"{name}_{side.lower()}": (
            [(side + start, side + end)],
            [f"{body}_{side.lower()}" for body in bodies],
        )
        for name, start, end, bodies in (
            ("thigh", "Hip", "Knee", ("femur", "patella")),
            ("shank", "Knee", "Ankle", ("tibia", "talus", "calcn", "toes")),
            ("upper_arm", "Shoulder", "Elbow", ("humerus",)),
            ("forearm", "Elbow", "Wrist", ("ulna", "radius", "hand")),
        )
        for side in "RL"
    },
}
# Joint centers do not determine these coordinates, or not while a limb is straight.
REGULARIZED_COORDINATES = ("lumbar_extension", "hip_rotation", "arm_rot", "pro_sup")
MIN_MARKER_COUNT = 3


def read_marker_counts(trc_path: Path) -> list[tuple[float, int]]:
    """Return each row's time, and the number of markers that it has."""
    rows = [line.split("\t") for line in trc_path.read_text("utf-8").splitlines()[6:]]
    return [(float(row[1]), (len(row) - 2 - row.count("NaN")) // 3) for row in rows]


def list_intervals(counts: list[tuple[float, int]], minimum: int) -> list[tuple[float, float]]:
    """Return the first and last time of each run of rows with at least `minimum` markers."""
    groups = itertools.groupby(counts, lambda row: row[1] >= minimum)
    runs = [list(rows) for is_kept, rows in groups if is_kept]
    return [(rows[0][0], rows[-1][0]) for rows in runs]


def scale_model(model_path: Path, marker_set_path: Path, trc_path: Path) -> opensim.Model:
    model = opensim.Model(str(model_path))
    model.set_MarkerSet(opensim.MarkerSet(str(marker_set_path)))
    model.initSystem()
    scaler = opensim.ModelScaler()
    scaler.setMarkerFileName(str(trc_path))
    scaler.setScalingOrder(opensim.ArrayStr("measurements", 1))
    time_range = opensim.ArrayDouble()
    # One missing marker voids a measurement, so use the longest of the most complete intervals.
    counts = read_marker_counts(trc_path)
    intervals = list_intervals(counts, max(count for _, count in counts))
    for time in max(intervals, key=lambda interval: interval[1] - interval[0]):
        time_range.append(time)
    scaler.setTimeRange(time_range)
    for name, (pairs, bodies) in MEASUREMENTS.items():
        measurement = opensim.Measurement()
        measurement.setName(name)
        for pair in pairs:
            measurement.getMarkerPairSet().cloneAndAppend(opensim.MarkerPair(*pair))
        for body in bodies:
            body_scale, axes = opensim.BodyScale(), opensim.ArrayStr()
            for axis in "XYZ":
                axes.append(axis)
            body_scale.setName(body)
            body_scale.setAxisNames(axes)
            measurement.getBodyScaleSet().cloneAndAppend(body_scale)
        scaler.getMeasurementSet().cloneAndAppend(measurement)
    if not scaler.processModel(model, ""):
        raise RuntimeError(f"OpenSim could not scale {model_path} to {trc_path}")
    return model


def solve_inverse_kinematics(
    model: opensim.Model, trc_path: Path, interval: tuple[float, float], output_path: Path
) -> None:
    tool = opensim.InverseKinematicsTool()
    for coordinate in model.getCoordinateSet():
        # The stock ranges stop the pelvis after a quarter turn or five meters, and the arms at
        # shoulder height.
        if coordinate.getName().startswith(("pelvis", "arm")):
            coordinate.setDefaultClamped(False)
        if coordinate.getName().startswith(REGULARIZED_COORDINATES):
            task = opensim.IKCoordinateTask()
            task.setName(coordinate.getName())
            task.setWeight(1.0 if coordinate.getName() == "lumbar_extension" else 1e-4)
            tool.getIKTaskSet().cloneAndAppend(task)
    model.initSystem()
    tool.setModel(model)
    tool.setMarkerDataFileName(str(trc_path))
    tool.setStartTime(interval[0])
    tool.setEndTime(interval[1])
    tool.setResultsDir(str(output_path.parent))
    tool.setOutputMotionFileName(str(output_path))
    tool.run()


def main() -> None:
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    model_path, marker_set_path, trc_path, directory = (Path(arg).resolve() for arg in sys.argv[1:])
    directory.mkdir(parents=True)
    opensim.Logger.removeFileSink()
    model = scale_model(model_path, marker_set_path, trc_path)
    model.printToXML(str(directory / "scaled.osim"))
    # OpenSim stops with an error at a row that has no marker.
    intervals = list_intervals(read_marker_counts(trc_path), MIN_MARKER_COUNT)
    for number, interval in enumerate(intervals, start=1):
        solve_inverse_kinematics(model, trc_path, interval, directory / f"ik{number}.mot")


if __name__ == "__main__":
    main()
