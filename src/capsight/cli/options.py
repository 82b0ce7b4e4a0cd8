"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

RESULTS = Path("capsight-results")

Flag = Annotated[bool, Parameter(negative=())]
Inputs = Annotated[
    list[str], Parameter(name="INPUT", help="Images, videos, directories, URLs, or camera:0.")
]
Out = Annotated[Path, Parameter(help="The output directory.")]
Model = Annotated[
    str, Parameter(help="pose, action, motion, or the path of a weights or ONNX file.")
]
Formats = Annotated[str, Parameter(name="--format")]
Overlay = Annotated[bool, Parameter(help="Draw the result onto a copy of the input.")]
Fps = Annotated[
    float | None,
    Parameter(help="The frame rate. It overrides a video's timestamps; images default to 25."),
]
Seconds = Annotated[
    float | None,
    Parameter(
        help="How long to read a camera or a live stream; by default, until Ctrl-C.",
        validator=validators.Number(gt=0),
    ),
]
Device = Annotated[str, Parameter(help="auto, cpu, cuda, cuda:1, mps, ...")]
SkeletonOption = Annotated[
    Literal["body", "coco", "full"] | None,
    Parameter(
        help="The joints to return: body (17, the default), coco (COCO's 17) or full (22). "
        "A model with another skeleton returns its own by default."
    ),
]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "int8"],
    Parameter(help="auto is the fastest that the hardware and the model's card allow."),
]
Backgrounds = Annotated[
    Path | None,
    Parameter(
        help="A directory of photos without people, used as backgrounds for rendered avatars "
        "and as negative samples."
    ),
]
