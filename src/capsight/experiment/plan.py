"""An experiment is a TOML file: a recipe, its variants, and the metrics to compare."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from capsight.errors import CapsightError, create_unknown_name_error, format_validation_error
from capsight.formats.settings import read_settings
from capsight.models.configs import FrozenModel, stored_as
from capsight.train.recipe import Recipe, read_recipe

EXPERIMENT_DIRECTORY = Path(__file__).parent / "sets"


class Variant(FrozenModel):
    overrides: tuple[str, ...] = ()
    data: str | None = None  # overrides the experiment's
    # Metrics of outputs that this variant does not train.
    omitted_columns: Annotated[tuple[str, ...], stored_as("blank")] = ()


class Run(NamedTuple):
    variant: str
    recipe: Recipe
    data: str
    directory: Path  # relative to the output directory


class Experiment(FrozenModel):
    recipe: str
    data: str
    overrides: tuple[str, ...] = ()  # for every variant
    seeds: PositiveInt = 2
    split: Literal["test", "validation"] = "test"
    samples: PositiveInt | None = None  # the maximum number to evaluate
    columns: dict[str, str] = Field(min_length=1)  # a title, and a path in a run's figures.json
    variants: dict[str, Variant] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_unique_directory_names(self) -> Self:
        if len({_get_directory_name(name) for name in self.variants} - {""}) < len(self.variants):
            raise ValueError("the variants' names must differ in their letters or digits")
        return self

    def list_runs(
        self, overrides: Sequence[str] = (), variant_names: Sequence[str] = ()
    ) -> list[Run]:
        """Return the runs ordered by seed. A variant's own overrides take precedence."""
        for name in variant_names:
            if name not in self.variants:
                raise create_unknown_name_error("variant", name, self.variants)
        return [
            Run(
                name,
                read_recipe(
                    self.recipe, [*self.overrides, *overrides, *variant.overrides, f"seed={seed}"]
                ),
                variant.data or self.data,
                Path(_get_directory_name(name), f"seed-{seed}"),
            )
            for seed in range(self.seeds)
            for name, variant in self.variants.items()
            if name in variant_names or not variant_names
        ]


def read_experiment(name: str, changes: dict[str, object] | None = None) -> Experiment:
    """Read a shipped experiment or a TOML file. `changes` replaces its top-level keys."""
    settings = read_settings("experiment", name, EXPERIMENT_DIRECTORY)
    try:
        return Experiment.model_validate(settings | (changes or {}), by_name=False)
    except ValidationError as error:
        raise CapsightError(f"{name}: {format_validation_error(error)}") from error


def _get_directory_name(variant: str) -> str:
    return "-".join(re.findall(r"\w+", variant.casefold()))
