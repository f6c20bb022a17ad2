"""How a Hugging Face model's own image processor turns colours into the network's inputs."""

import importlib.metadata
import json
from typing import Any

import numpy as np

from shiftzoo.core.errors import UserError
from shiftzoo.data.io.cache import Cache
from shiftzoo.data.io.hub import from_hub, hub_json, image_processing

Statistics = dict[str, Any]
"""For values from 0 to 1, the network's channel i is (the image's channel `channels[i]` - `mean[i]`) / `std[i]`."""

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_PROBE_SIDE = 64


def processor_statistics(name: str, bands: int) -> Statistics:
    """Those that the model's processor applies to images of so many `bands`.

    They are measured, because each class of processor has defaults and steps that its file does not show. They are
    cached, so that a run on cached features does not have to import transformers.
    """
    if bands != 3:
        return listed_statistics(name)
    cache = Cache(f"image statistics {importlib.metadata.version('transformers')}")
    key = json.dumps([hub_json(name, "config.json").get("model_type"), image_processing(name)], sort_keys=True)
    if known := cache.get([key]):
        return dict(json.loads(known[key]))
    statistics = _measured(name)
    if statistics is None:
        return listed_statistics(name)
    cache.put({key: json.dumps(statistics).encode()})
    return statistics


def listed_statistics(name: str) -> Statistics:
    """The mean and the standard deviation in the processor's file, or else ImageNet's."""
    processing = image_processing(name)
    return {key: np.ravel(processing.get(f"image_{key}") or usual).tolist() for key, usual in _IMAGENET.items()}


def _measured(name: str) -> Statistics | None:
    """From what the processor makes of black, red, green and blue. None if it gives no images of three channels."""
    colours = np.vstack([np.zeros(3), 255 * np.eye(3)]).astype(np.uint8)
    images = [np.tile(colour, (_PROBE_SIDE, _PROBE_SIDE, 1)) for colour in colours]
    try:
        processor = from_hub("AutoImageProcessor", name)
        pixels = processor(images, do_resize=False, return_tensors="pt")["pixel_values"].double().numpy()
    except (UserError, ValueError, KeyError):  # transformers has no processor for it, or one that needs more settings
        return None
    if pixels.ndim != 4 or pixels.shape[1] != 3:
        return None
    centres = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    black, gains = centres[0], centres[1:] - centres[0]  # gains is the image's channels x the network's
    std = 1 / gains.max(0)
    # Rounding takes out the error of float32, and adding 0 the sign of a zero.
    return {
        "channels": gains.argmax(0).tolist(),
        "mean": ((-black * std).round(6) + 0).tolist(),
        "std": [float(f"{value:.6g}") for value in std],
    }
