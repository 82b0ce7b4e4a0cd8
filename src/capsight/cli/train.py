"""`capsight train`."""

from typing import Annotated

from cyclopts import Parameter, validators

from capsight.cli.options import Backgrounds, Device, Out


def train(
    recipe: str,
    /,
    *overrides: str,
    data: list[str],
    out: Out,
    backgrounds: Backgrounds = None,
    device: Device = "auto",
    workers: Annotated[int, Parameter(validator=validators.Number(gte=0))] | None = None,
) -> None:
    """Train a model into OUT/model.safetensors. The same command resumes a stopped run.

    Args:
        recipe: A shipped recipe's name, a TOML file, or activity for your own activities.
        overrides: Changes to the recipe, such as steps=500 optimiser.rate=1e-4.
        data: A data directory, synthetic:motion or synthetic:figure. Repeat it to mix sets.
            For activity, a directory of clips for each class, or a CSV or XLSX file.
        workers: Processes that load samples; by default 0 or 1 on a CPU, and up to 12 for a GPU.
    """
    from capsight.terminal import print_message

    if recipe == "activity":
        from capsight.train.activity.run import train_activity

        print_message(f"wrote {train_activity(data, out, overrides, device)}")
        return
    from capsight.train.recipe import read_recipe

    settings = read_recipe(recipe, overrides)
    from capsight.train.run import train

    print_message(f"wrote {train(settings, data, out, backgrounds, device, workers)}")
