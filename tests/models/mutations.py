"""A mutation strategy for nested settings, shared by the card and recipe property tests."""

import copy

from hypothesis import strategies as st

EDGE_VALUES = [0, -1, 1, 2, 33, 10**9, 2**63, 10**400, 1e-320, 1e308, "", "none", "\0", [], [0], {}]
VALUES = st.recursive(
    st.sampled_from(EDGE_VALUES) | st.none() | st.booleans() | st.floats() | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children)
    ),
    max_leaves=4,
)


def iterate_paths(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from iterate_paths(node[key], (*path, key))


@st.composite
def mutate_settings(draw, settings):
    """Replace or delete up to three entries of the JSON value `settings`."""
    settings = copy.deepcopy(settings)
    for _ in range(draw(st.integers(1, 3))):
        *parent_keys, key = draw(st.sampled_from(list(iterate_paths(settings))))
        parent = settings
        for parent_key in parent_keys:
            parent = parent[parent_key]
        if draw(st.integers(0, 4)):
            parent[key] = copy.deepcopy(draw(VALUES))
        else:
            del parent[key]
    return settings
