"""A scikit-learn estimator as bytes in skops's format, which names its parts and holds no code."""

import io
import json
import pkgutil
import re
import zipfile
from typing import Any

from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.extras import require

# What is trusted besides skops's defaults. These libraries also have functions that read files or run text, so a
# library's name alone is not enough.
_CLASSES = re.compile(
    r"sklearn\.(_loss|calibration|cluster|compose|ensemble|gaussian_process|linear_model|metrics|model_selection"
    r"|multiclass|neighbors|neural_network|preprocessing|tree)(\.(?!tests\b)\w+)+"
)
_FUNCTIONS = re.compile(r"sklearn\.(feature_selection|metrics)(\.(?!tests\b)\w+)+")
_OTHERS = {
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "numpy.mean",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    "sklearn.utils.validation.check_array",
}


def estimator_bytes(estimator: Any) -> bytes:
    """The same bytes for equal estimators. One that `load_estimator` would refuse is refused here."""
    skops = _skops()
    try:
        contents = _repeatable(skops.dumps(estimator))
    except (TypeError, RecursionError) as error:
        raise UserError(f"skops cannot store this estimator: {error}. Use another.") from error
    _trusted_parts(contents)
    return contents


def load_estimator(contents: bytes) -> Any:
    """The estimator in `contents`, unless that names a part which is not trusted."""
    return _skops().loads(contents, trusted=_trusted_parts(contents))


def _skops() -> Any:
    return require("skops.io", "sklearn", "A scikit-learn estimator as the model")


def _trusted_parts(contents: bytes) -> list[str]:
    names: list[str] = _skops().get_untrusted_types(data=contents)
    if foreign := [name for name in names if not _is_trusted(name)]:
        raise UserError(
            f"The estimator holds {listing(foreign)}, and loading a model never runs code from elsewhere. Build it "
            "from scikit-learn's or LightGBM's own estimators, or write a learner (docs/architecture.md)."
        )
    return names


def _is_trusted(name: str) -> bool:
    if not (_CLASSES.fullmatch(name) or _FUNCTIONS.fullmatch(name)):
        return name in _OTHERS
    module, _, attribute = name.rpartition(".")
    try:
        part = pkgutil.resolve_name(f"{module}:{attribute}")
    except (ImportError, AttributeError):
        return False
    is_defined_there = getattr(part, "__module__", None) == module  # and not only imported
    return is_defined_there and (isinstance(part, type) or bool(_FUNCTIONS.fullmatch(name)))


def _repeatable(contents: bytes) -> bytes:
    """Without skops's times, and with objects and files numbered in order, where it has their addresses."""
    ids: dict[int, int] = {}
    files: dict[str, str] = {}

    def renumbered(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__loader__"), str):
            if node["__loader__"] == "JsonNode":  # whether two equal texts are one object is chance
                node.pop("__id__", None)
            elif "__id__" in node:
                node["__id__"] = ids.setdefault(node["__id__"], len(ids) + 1)
            if "file" in node:
                node["file"] = files.setdefault(node["file"], f"{len(files)}.{node['file'].rpartition('.')[2]}")
        return node

    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(buffer, "w") as new:
        schema = json.loads(old.read("schema.json"), object_hook=renumbered)
        new.writestr(zipfile.ZipInfo("schema.json"), json.dumps(schema), zipfile.ZIP_DEFLATED)
        for name, numbered in files.items():
            new.writestr(zipfile.ZipInfo(numbered), old.read(name), zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()
