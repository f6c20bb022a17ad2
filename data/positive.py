"""Which of two classes is the one of interest, for F1, average precision and `--decide`."""

from collections.abc import Sequence

from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.data.io.spelling import level_key

YES = {"true", "yes", "y", "t", "positive", "pos", "present", "+"}
NO = {"false", "no", "n", "f", "negative", "neg", "absent", "-", "none", "0", "-1"}


def positive_class(names: Sequence[str], sizes: Sequence[int], given: str | None = None) -> int:
    """The position of the class that is `given`; or else of the one that reads as yes; or else of the rarer.

    `sizes` has each class's number of training rows. A class reads as yes too if the other reads as no.

    Example:
        >>> from shiftzoo.data.positive import positive_class
        >>> positive_class(["fraud", "legit"], [50, 950]), positive_class(["No", "Yes"], [100, 900])
        (0, 1)
    """
    keys = [level_key(name) for name in names]
    if given is not None:
        if given not in names and level_key(given) not in keys:
            raise UserError(f"--positive: there is no class '{given}'. {suggestion(given, names)}")
        return names.index(given) if given in names else keys.index(level_key(given))
    if sorted(keys) in (["f", "m"], ["-1", "0"]):  # the sexes, and two codes
        keys = ["", ""]
    for position in (1, 0):
        if keys[position] in YES or keys[1 - position] in NO:
            return position
    return int(sizes[1] <= sizes[0])
