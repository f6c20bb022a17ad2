"""From a column of strings to each row's position among the categories."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.config import Config
from shiftzoo.core.values import is_number
from shiftzoo.data.encoding import features
from shiftzoo.data.encoding.features import Fitted
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.table import MISSING
from shiftzoo.predictors.onnx.graph import ML, Graph, Value


def position(graph: Graph, texts: Value, fitted: Fitted, config: Config) -> Value:
    """For each row, its category's position; or the number of categories, if it is none of them."""
    # StringSplit drops the spaces around a text. If no row holds any text it gives nothing, so one is added that does.
    texts = graph("Concat", np.array(["-"], object), texts, axis=0)
    texts = graph("Reshape", graph.several(2, "StringSplit", texts, maxsplit=0)[0], [-1])
    known = spellings(fitted, config)
    if not fitted["match_case"]:
        # Every machine has the locale C, in which only A to Z have a lower case.
        texts = graph("StringNormalizer", texts, case_change_action="LOWER", is_case_sensitive=1, locale="C")
        known = {text.encode().lower().decode(): found for text, found in known.items()}
    none = len(fitted["categories"])
    known = {"": none} | known
    found = graph(
        "LabelEncoder", texts, domain=ML, keys_strings=[*known], values_int64s=[*known.values()], default_int64=none
    )
    return graph("Slice", found, [1], [np.iinfo(np.int64).max])


def spellings(fitted: Fitted, config: Config) -> dict[str, int]:
    """Likely ways to write the categories, each with the position that `predict` gives it."""
    texts = {*fitted["categories"], *fitted.get("spellings", ()), *MISSING, *config.missing_values}
    texts = texts.union(*features.TRUTHS, (text.lstrip("0") for text in texts))
    numbers = sorted(filter(is_number, texts))
    texts |= {f"{number}{zeros}" for number in numbers for zeros in (".0", ".00")}
    texts |= {f"{text}." for text in texts if text[-1:].isalpha()}
    texts |= {case(text) for text in texts for case in (str.lower, str.upper, str.title, str.capitalize)} | {"NaN"}
    known: dict[str, int] = {}
    # A DataFrame's floats and truth values are written as `str` writes them.
    for values in ([*map(float, numbers), np.nan], [True, False], sorted(texts)):
        known |= _positions(values, fitted, config)
    return known


def _positions(values: list[Any], fitted: Fitted, config: Config) -> dict[str, int]:
    table = frame_table(pd.DataFrame({fitted["column"]: values}), config)
    with warnings.catch_warnings(action="ignore"):
        dense, store = features.encode(table, [{key: it for key, it in fitted.items() if key != "imputing"}])
    rows, positions = (store.rest if isinstance(store, features.WideRows) else dense.numpy()).nonzero()
    return {str(values[row]): int(found) for row, found in zip(rows, positions, strict=True)}
