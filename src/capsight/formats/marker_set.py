"""The names of TRC markers, and an OpenSim marker set that places them on a stock model."""

from pathlib import Path
from xml.etree import ElementTree

from capsight.structures.results import PoseResultData
from capsight.structures.skeleton import BODY

# The names that OpenPose uses, and with it the marker sets of Pose2Sim and OpenCap.
_MARKER_NAMES = {
    **{name: name.title() for name in ("spine", "thorax", "neck", "head", "nose")},
    "pelvis": "Hip",
    **{
        f"{side}_{joint}": f"{side[0].upper()}{joint.title()}"
        for joint in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist", "eye", "ear")
        for side in ("left", "right")
    },
}
# The body and the position in meters, in the model of Rajagopal et al. 2016. A limb marker is at
# the origin of the distal body, which is the joint center.
_LIMB_BODIES = {
    "Hip": "femur",
    "Knee": "tibia",
    "Ankle": "talus",
    "Shoulder": "humerus",
    "Elbow": "ulna",
    "Wrist": "hand",
}
_LOCATIONS = {
    "Hip": ("pelvis", (-0.0563, -0.0785, 0)),
    "Spine": ("torso", (0.0238, 0.1058, 0)),
    "Thorax": ("torso", (0.0032, 0.3715, 0)),
    "Neck": ("torso", (0.0032, 0.4515, 0)),
    "Head": ("torso", (0.0032, 0.6815, 0)),
    **{
        f"{side}{joint}": (f"{body}_{side.lower()}", (0, 0, 0))
        for joint, body in _LIMB_BODIES.items()
        for side in "LR"
    },
}


def list_marker_joints(result: PoseResultData) -> tuple[str, ...]:
    """A fitted skeleton has BODY's joints, whichever joints the result lists."""
    return BODY.joints if result.tracks else result.skeleton.joints


def list_marker_names(result: PoseResultData) -> list[str]:
    """A joint with no standard name keeps its own, with underscores for white space."""
    own_names = ["_".join(joint.split()) for joint in list_marker_joints(result)]
    names = [_MARKER_NAMES.get(name, name) for name in own_names]
    return names if len(set(names)) == len(names) else own_names


def write_marker_set(path: Path, result: PoseResultData) -> None:
    """Write the markers of the result's TRC files that have a location on the model."""
    document = ElementTree.Element("OpenSimDocument", Version="40000")
    marker_set = ElementTree.SubElement(document, "MarkerSet", name="markerset")
    markers = ElementTree.SubElement(marker_set, "objects")
    for name in list_marker_names(result):
        if name in _LOCATIONS:
            body, location = _LOCATIONS[name]
            marker = ElementTree.SubElement(markers, "Marker", name=name)
            ElementTree.SubElement(marker, "socket_parent_frame").text = f"/bodyset/{body}"
            ElementTree.SubElement(marker, "location").text = " ".join(map(str, location))
            ElementTree.SubElement(marker, "fixed").text = "true"
    ElementTree.indent(document)
    ElementTree.ElementTree(document).write(path, encoding="UTF-8", xml_declaration=True)
