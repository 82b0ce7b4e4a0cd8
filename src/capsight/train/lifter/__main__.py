"""`python -m capsight.train.lifter`: measure a pose model's 2D errors, and train the lifter."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from capsight.files.outputs import write_output
from capsight.train.lifter.errors_2d import ErrorModel
from capsight.train.lifter.measurement import measure_pose_errors
from capsight.train.lifter.motions import load_motions
from capsight.train.lifter.training import TrainingOptions, create_samplers, train_lifter

app = App(name="python -m capsight.train.lifter", help="Train the temporal 2D-to-3D lifter.")
SHIPPED_ERRORS_PATH = Path(__file__).with_name("pose_errors.json")
_DEFAULT_OPTIONS = TrainingOptions()


@app.command(name="measure")
def write_error_model(
    annotations: Path, images: Path, *, out: Path, model: str = "pose", people: int = 300
) -> None:
    """Measure the 2D errors of a pose model.

    Args:
        annotations: A COCO keypoints file that the model was not trained on.
        images: The directory of its images.
        out: The JSON file to write.
        model: A pose model's name or weights file.
        people: How many people to measure.
    """
    error_model = measure_pose_errors(model, annotations, images, people)
    with write_output(out) as path:
        path.write_text(error_model.model_dump_json() + "\n")


@app.command(name="train")
def run_training(
    cmu_directory: Path,
    *,
    out: Path,
    errors: Path = SHIPPED_ERRORS_PATH,
    options: Annotated[TrainingOptions, Parameter(name="*")] = _DEFAULT_OPTIONS,
) -> None:
    """Train a lifter, or resume its training.

    Args:
        cmu_directory: CMU's BVH clips, with a subdirectory for each subject.
        out: The directory for lifter.safetensors, the checkpoint and the converted clips.
        errors: The output of `measure`.
    """
    out.mkdir(parents=True, exist_ok=True)
    motions = load_motions(cmu_directory, out / "motions.npz")
    error_model = ErrorModel.model_validate_json(errors.read_bytes())
    train_lifter(create_samplers(motions, error_model, options.exercise_count), out, options)


if __name__ == "__main__":
    app()
