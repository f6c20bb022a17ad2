"""Texts, turned into a Hugging Face model's tokens a batch at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.data.io.hub import hub_tokenizer
from shiftzoo.data.store import Store, digest

DEFAULT_LENGTH = 256
PADDING = -1


@dataclass
class Tokens(Store):
    """A store of texts. `read` gives token ids of shape rows x `length`, filled up with `PADDING`."""

    texts: list[str]
    model: str
    length: int

    @cached_property
    def _tokenizer(self) -> Any:
        return hub_tokenizer(self.model)

    def read(self, positions: Ints) -> Ints:
        texts = [self.texts[position] for position in positions.tolist()]
        most = min(self.length, self._tokenizer.model_max_length)
        tokens = np.full((len(texts), most), PADDING, np.int64)
        for row, ids in zip(tokens, self._tokenizer(texts, truncation=True, max_length=most)["input_ids"], strict=True):
            row[: len(ids)] = ids
        return tokens

    def digests(self) -> list[str]:
        return [digest(text.encode()) for text in self.texts]

    def recipe(self) -> str:
        return str(self.length)
