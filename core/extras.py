"""Importing the libraries that only some features need."""

import importlib
import os
from typing import Any

from shiftzoo.core.errors import UserError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "WANDB_ERROR_REPORTING": "false",
    "ORT_DISABLE_TELEMETRY": "1",
}


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, with its telemetry off, or say which extra brings it."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the extra '{extra}' ({error}). In shiftzoo's folder, run: pip install -e \".[{extra}]\""
        ) from None
