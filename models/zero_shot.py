"""A classifier made from the names of the classes, by a model of images and text such as SigLIP or CLIP.

A class's row is the mean of its prompts' unit embeddings, made a unit again and multiplied by the model's scale. It
acts on an image's unit embedding.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.model_names import origin
from shiftzoo.data.io.hub import hub_json, hub_model, hub_tokenizer, lacks_weights

PROMPT = "This is a photo of {}."
_KINDS = ("siglip", "clip")


@dataclass(frozen=True)
class ZeroShotHead:
    """What turns the pooled output z of an image tower into logits: `weight` unit(`projection` z)."""

    weight: Tensor
    projection: Tensor | None
    """None if z is the embedding already, as it is in SigLIP."""


def check_reads_text(name: str) -> None:
    """Refuse a model that cannot embed the names of classes."""
    if origin(name) != "hub" or hub_json(name, "config.json").get("model_type") not in _KINDS:
        raise UserError(
            f"A zero-shot head needs a SigLIP or CLIP model from Hugging Face, and {name} is neither. "
            "Use one, such as google/siglip-base-patch16-224."
        )


def zero_shot_head(
    name: str, classes: Sequence[str] | None, class_names: Sequence[str], prompts: Sequence[str]
) -> ZeroShotHead:
    """The head of the model `name` for the data's `classes`, or for `class_names` in their place and order."""
    check_reads_text(name)
    if not classes:
        raise UserError("A zero-shot head is made from the names of classes, and this target has none. Leave it out.")
    if class_names and len(class_names) != len(classes):
        raise UserError(f"--model_kwargs class_names needs a name for each class, in this order: {listing(classes)}.")
    for prompt in prompts:
        if "{}" not in prompt:
            raise UserError(f"The prompt '{prompt}' has no {{}} for the class. Add one; a comma begins another prompt.")
    words = tuple(name.replace("_", " ").lower() for name in class_names or classes)
    for word, count in Counter(words).items():
        if count > 1:
            raise UserError(f"Two classes read as '{word}'. Tell them apart with --model_kwargs class_names=A,B.")
    return _head(name, words, tuple(prompts or [PROMPT]))


@functools.lru_cache(maxsize=4)
@torch.no_grad()
def _head(name: str, words: tuple[str, ...], prompts: tuple[str, ...]) -> ZeroShotHead:
    model, missing = hub_model(name)
    if missing:
        raise lacks_weights(name, missing)
    model, tokenizer = model.float().eval(), hub_tokenizer(name)
    project, length = getattr(model, "text_projection", nn.Identity()), model.config.text_config.max_position_embeddings
    rows = []
    for word in words:
        texts = [prompt.replace("{}", word).lower() for prompt in prompts]
        # SigLIP reads the last position, and was trained on texts of full length with no mask.
        tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        rows.append(F.normalize(project(model.text_model(input_ids=tokens["input_ids"]).pooler_output)).mean(0))
    projection = model.visual_projection.weight.clone() if hasattr(model, "visual_projection") else None
    return ZeroShotHead(model.logit_scale.exp() * F.normalize(torch.stack(rows)), projection)
