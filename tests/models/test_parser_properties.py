"""Every mutated card or recipe gives a result or a CapsightError."""

import contextlib
import functools
import json

import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st

from capsight.errors import CapsightError
from capsight.train.recipe import iterate_stored_keys, read_recipe
from capsight.weights.file import load_weights
from capsight.weights.header import read_card
from tests.fixtures import MEDIA
from tests.models.mutations import VALUES, mutate_settings

FORMAT1 = MEDIA.parent / "format1"
RECIPE_NAMES = "miniature-pose", "miniature-action", "shipped-pose", "shipped-action"
read_shipped_recipe = functools.cache(read_recipe)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("mutated")


@pytest.mark.parametrize("task", ["pose", "action"])
@given(data=st.data())
def test_mutated_card_loads_or_raises_capsight_error(directory, task, data):
    source, path = FORMAT1 / f"{task}.safetensors", directory / "model.safetensors"
    card = data.draw(mutate_settings(read_card(source).model_dump(mode="json")))
    tensors = safetensors.torch.load_file(source)
    safetensors.torch.save_file(tensors, path, {"capsight": json.dumps(card)})
    with contextlib.suppress(CapsightError):
        load_weights(path)


@given(st.sampled_from(RECIPE_NAMES), st.data())
def test_mutated_recipe_parses_or_raises_capsight_error(directory, name, data):
    settings = data.draw(mutate_settings(read_shipped_recipe(name).model_dump(mode="json")))
    (path := directory / "recipe.json").write_text(json.dumps(settings))
    with contextlib.suppress(CapsightError):
        assert read_recipe(str(path)).get_step_count(100) >= 1


@given(st.sampled_from(RECIPE_NAMES), st.data())
def test_override_parses_or_raises_capsight_error(name, data):
    keys = list(iterate_stored_keys(type(read_shipped_recipe(name))))
    key = data.draw(st.sampled_from(keys) | st.text("a.= ", max_size=5))
    value = data.draw(VALUES.map(json.dumps) | st.text(max_size=8))
    with contextlib.suppress(CapsightError):
        read_recipe(name, [f"{key}={value}"])


@pytest.mark.parametrize("override", ["batch_size=2", "optimizer.rate=1", "augment.flip=true"])
def test_python_field_names_are_not_recipe_keys(override):
    with pytest.raises(CapsightError, match="unknown key"):
        read_recipe("miniature-pose", [override])
