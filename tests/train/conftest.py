import pytest

from tests.data.write_published import write_jhmdb


@pytest.fixture(scope="module")
def jhmdb(tmp_path_factory):
    return write_jhmdb(tmp_path_factory.mktemp("jhmdb"))


@pytest.fixture(scope="module")
def tiny_recipe(tmp_path_factory):
    """The path of a recipe that takes milliseconds per step."""
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(
        """
        preset = "videocapsulenet-tiny"
        steps = 4
        batch = 4
        rounds = 2
        precision = "float32"
        view = [64, 64]
        preprocessing = {short_side = 64, interleaved = 1}
        """
    )
    return str(path)
