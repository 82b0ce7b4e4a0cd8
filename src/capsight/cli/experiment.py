"""`capsight experiment`."""

from typing import Literal

from capsight.cli.options import Backgrounds, Device, Out


def experiment(
    name: str,
    /,
    *overrides: str,
    out: Out,
    data: str | None = None,
    recipe: str | None = None,
    variant: list[str] | None = None,
    seeds: int | None = None,
    split: Literal["test", "validation"] | None = None,
    samples: int | None = None,
    backgrounds: Backgrounds = None,
    device: Device = "auto",
) -> None:
    """Train variants of a recipe over seeds, and print their table. The same command resumes.

    Args:
        name: action-ablations, pose-ablations, viewpoints, data-efficiency, or a TOML file.
        overrides: Changes to the recipe for every variant, such as steps=5000.
        data: Overrides the experiment's data set.
        recipe: Overrides the experiment's recipe.
        variant: Run only this variant. May be repeated.
        seeds: The number of runs per variant.
        split: The split to evaluate. Choose settings on validation.
        samples: The maximum number of samples to evaluate.
    """
    from capsight.experiment.plan import read_experiment

    options = {"data": data, "recipe": recipe, "seeds": seeds, "split": split, "samples": samples}
    plan = read_experiment(
        name, {key: value for key, value in options.items() if value is not None}
    )
    runs = plan.list_runs(overrides, variant or ())
    from capsight.experiment.runner import Runner
    from capsight.experiment.table import format_markdown

    runner = Runner(plan, out, backgrounds, device)
    print(format_markdown(plan, [(run.variant, runner.complete_run(run)) for run in runs]))
