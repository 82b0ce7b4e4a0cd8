"""Left and right joints, inferred from their names."""

import re
from collections.abc import Iterator, Sequence

from capsight.formats.labels import casefold_name

_SIDE_WORDS = (
    *(("left", "right"), ("lft", "rgt"), ("lft", "rght"), ("links", "rechts"), ("link", "recht")),
    *(("gauche", "droite"), ("gauche", "droit"), ("izquierd", "derech"), ("izq", "der")),
    *(("sinistr", "destr"), ("sx", "dx"), ("esquerd", "direit"), ("左", "右")),
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_BODY_PARTS = "shoulder|elbow|wrist|hand|hip|knee|ankle|foot|heel|toe|eye|ear|paw|leg|arm|wing"
# Matches a whole lowercase word: L, Rt, the quadrupeds' LF or HR, lwrist, and `left` in any word.
_SIDED_WORD = re.compile(
    rf"[lr]t?|[lr][fhb]|[fhbt][lr]|(?!rear$)[lr]({_BODY_PARTS})|({_BODY_PARTS})[lr]"
    r"|.*((?<!c)left|(?<!up)(?<!b)right).*|lft|rgh?t|link(s|e[rs]?)|recht(s|e[rs]?)|gauche|droite?"
    r"|izq.*|derech.|sinistr.|destr.|[sd]x|esquerd.|direit."
)


def find_mirror_pairs(joints: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """Return disjoint (left, right) index pairs of names that differ only in their side."""
    keys = [re.sub(r"[\s_.-]", "", casefold_name(name)) for name in joints]
    if len(set(keys)) < len(keys):
        keys = list(map(casefold_name, joints))
    indices = {key: index for index, key in enumerate(keys)}
    pairs, paired = [], set[int]()
    for left, key in enumerate(keys):
        candidates = (indices[name] for name in _generate_right_names(key) if name in indices)
        right = next((index for index in candidates if index not in paired), None)
        if right is not None and left not in paired:
            pairs.append((left, right))
            paired |= {left, right}
    return tuple(pairs)


def _generate_right_names(name: str) -> Iterator[str]:
    for left, right in _SIDE_WORDS:
        if left in name:
            yield name.replace(left, right)
    for match in re.finditer("l", name):
        yield f"{name[: match.start()]}r{name[match.end() :]}"


def is_sided(name: str) -> bool:
    """Whether `name` denotes a left or a right joint."""
    words = _WORD.findall(name)
    return any(_SIDED_WORD.fullmatch(word.lower()) for word in words) or bool({*"左右"} & {*name})
