"""The exports in Blender and OpenSim. Each test is skipped where its program is not installed.

OpenSim needs CAPSIGHT_OPENSIM_PYTHON, an interpreter that has the `opensim` package, and
CAPSIGHT_OPENSIM_MODEL, the path of the stock model Rajagopal2016.osim.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from capsight.formats.mot import read_mot
from tests.kinematics.results import BVH_JOINTS, create_result, create_twisting_walk

OPENSIM_PYTHON = os.environ.get("CAPSIGHT_OPENSIM_PYTHON")
OPENSIM_MODEL = os.environ.get("CAPSIGHT_OPENSIM_MODEL")
IK_SCRIPT = Path(__file__).parents[2] / "tools" / "opensim_ik.py"
requires_opensim = pytest.mark.skipif(
    not (OPENSIM_PYTHON and OPENSIM_MODEL), reason="OpenSim is not configured"
)

BLENDER_SCRIPT = """
import bpy, functools, io, json
import io_anim_bvh.import_bvh as importer
# Blender 3.4 opens the file in mode "rU", which its Python 3.11 rejects.
importer.open = lambda path, mode: io.open(path)
bpy.ops.import_anim.bvh(filepath="a.bvh", global_scale=0.01, update_scene_fps=True)
armature, scene, frames = bpy.context.object, bpy.context.scene, []
for frame in range(1, 51):
    scene.frame_set(frame)
    heads = {bone.name: bone.head for bone in armature.pose.bones}
    heads["HeadEnd"] = armature.pose.bones["Head"].tail
    frames.append({name: list(armature.matrix_world @ head) for name, head in heads.items()})
with open("joints.json", "w") as file:
    json.dump({"fps": scene.render.fps / scene.render.fps_base, "frames": frames}, file)
"""
OPENSIM_MARKER_SCRIPT = """
import json, sys, opensim
opensim.Logger.removeFileSink()
model = opensim.Model(sys.argv[1])
model.set_MarkerSet(opensim.MarkerSet("a.markers.xml"))
state, table, frames = model.initSystem(), opensim.TimeSeriesTable("a.mot"), []
model.getSimbodyEngine().convertDegreesToRadians(table)
for row in range(table.getNumRows()):
    for name in table.getColumnLabels():
        value = table.getDependentColumn(name)[row]
        model.getCoordinateSet().get(name).setValue(state, value, False)
    model.realizePosition(state)
    frames.append([m.getLocationInGround(state).to_numpy().tolist() for m in model.getMarkerSet()])
with open("markers.json", "w") as file:
    json.dump(frames, file)
"""


@pytest.mark.skipif(not shutil.which("blender"), reason="Blender is not installed")
def test_blender_imports_bvh_upright_at_the_right_rate(tmp_path):
    motion = create_twisting_walk()
    create_result(motion).save(tmp_path / "a.bvh")
    options = "--background", "--factory-startup", "--python-exit-code", "1", "--python-expr"
    # Blender would take the interpreter of this virtual environment from PATH.
    environment = {"PATH": os.defpath, "HOME": str(tmp_path)}
    command = [shutil.which("blender"), *options, BLENDER_SCRIPT]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    imported = json.loads((tmp_path / "joints.json").read_bytes())
    actual = [[frame[name] for name in BVH_JOINTS] for frame in imported["frames"]]
    assert imported["fps"] == pytest.approx(25)
    # In Blender, z is up and a character faces -y.
    np.testing.assert_allclose(actual, motion.joints[..., [2, 0, 1]] * (-1, -1, 1), atol=1e-3)


@requires_opensim
def test_opensim_scales_to_trc_and_recovers_the_angles_of_mot(tmp_path):
    result = create_result(create_twisting_walk(), absent_frames=range(20, 24))
    for name in "a.trc", "a.markers.xml", "a.mot":
        result.save(tmp_path / name)
    command = [OPENSIM_PYTHON, IK_SCRIPT, OPENSIM_MODEL, "a.markers.xml", "a.trc", "output"]
    log = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "measurement not used" not in log
    parts = [read_mot(tmp_path / "output" / f"ik{number}.mot") for number in (1, 2)]
    actual = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    expected = read_mot(tmp_path / "a.mot")
    np.testing.assert_allclose(actual["time"], expected["time"], atol=1e-6)
    for name in (
        "knee_angle_r",
        "knee_angle_l",
        "hip_flexion_r",
        "hip_adduction_l",
        "pelvis_rotation",
    ):
        errors = actual[name] - expected[name]
        # The model's trunk leans back by 4.5 degrees at rest, which hip flexion absorbs.
        assert np.abs(errors).mean() < (7 if "hip_flexion" in name else 4), name


@requires_opensim
def test_mot_poses_the_stock_model_like_the_fitted_skeleton(tmp_path):
    motion = create_twisting_walk()
    for name in "a.markers.xml", "a.mot":
        create_result(motion).save(tmp_path / name)
    command = [OPENSIM_PYTHON, "-c", OPENSIM_MARKER_SCRIPT, OPENSIM_MODEL]
    subprocess.run(command, cwd=tmp_path, check=True)
    markers = np.array(json.loads((tmp_path / "markers.json").read_bytes()))
    # The model's shoulders are 4 cm behind its hips, and the skeleton's are above them.
    assert np.linalg.norm(markers - motion.joints, axis=-1).max() < 0.08
