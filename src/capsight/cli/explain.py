"""`capsight explain`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from capsight.cli.options import RESULTS, Device, Model, Out


def explain(
    model: Model,
    source: Annotated[Path | None, Parameter(name="INPUT")] = None,
    /,
    *,
    out: Out = RESULTS,
    data: str | None = None,
    only: list[str] | None = None,
    show: int = 0,
    samples: Annotated[int, Parameter(validator=validators.Number(gte=2))] | None = None,
    capsule: str | None = None,
    device: Device = "auto",
) -> None:
    """Plot a model's capsules, and print the related metrics as JSON.

    Args:
        source: A video, or a loose crop of one person, to draw instead of a sample of the data.
        data: A data set's directory; by default synthetic:motion or synthetic:figure.
        only: masks or dimensions for an action model; panel or latent for a pose model.
        show: The index of the test sample to draw.
        samples: Clips for each plotted value (20), or people in the latent space (200).
        capsule: The class whose pose is plotted; by default, the one predicted for linear motion.
    """
    from capsight.evaluate.text import format_json
    from capsight.explain.report import ExplainOptions, write_explanation
    from capsight.predict import load

    predictor = load(model, device, "float32")
    options = ExplainOptions(out, data, only or (), source, show, samples, capsule)
    print(format_json({"model": model, **write_explanation(predictor, options)}))
