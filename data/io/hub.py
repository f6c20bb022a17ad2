"""Models and tokenizers from the Hugging Face hub or from a folder. No code of theirs is run.

A model's name may end in `@commit`. One that does not stands for the commit of `main` in the hub's local cache, so that
all of a model's files are of one revision, and a repeated run needs no network.
"""

import contextlib
import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.core.extras import require


def at_revision(name: str, revisions: Mapping[str, str]) -> str:
    """`name@commit` if a run's `revisions` have the model, and otherwise `name`."""
    return f"{name}@{revisions[name]}" if name in revisions else name


def split_revision(name: str) -> tuple[str, str | None]:
    """The model's own name, and the revision that follows it, if any."""
    if "@" not in name or Path(name).is_dir():
        return name, None
    model, _, revision = name.rpartition("@")
    return model, revision


def commit_of(name: str, file: str = "config.json") -> str:
    """The commit that the name of a repository stands for. If the cache cannot tell, its `file` is fetched."""
    repository, revision = split_revision(name)
    if revision is not None and re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    cache = require("huggingface_hub.constants", "pretrained", f"--model {repository}").HF_HUB_CACHE
    main = Path(cache, "--".join(["models", *repository.split("/")]), "refs", "main")
    if revision is None and main.is_file():
        return main.read_text().strip()
    return _downloaded(name, file, revision).parent.name


def _downloaded(name: str, file: str, revision: str | None) -> Path:
    """The path of a model's `file` in the hub's cache. For a commit whose file is there, no request is made."""
    repository, _ = split_revision(name)
    hub = require("huggingface_hub", "pretrained", f"--model {repository}")
    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # it has a class for each way in which a request can fail
        raise unavailable(name, error) from None


def from_hub(kind: str, name: str, **options: Any) -> Any:
    """`transformers.<kind>.from_pretrained(name, **options)`, where `kind` is a class such as AutoTokenizer."""
    model, _ = split_revision(name)
    transformers = require("transformers", "pretrained", f"--model {model}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not Path(name).is_dir():
        options["revision"] = commit_of(name)
    try:
        return getattr(transformers, kind).from_pretrained(model, trust_remote_code=False, **options)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise unavailable(name, error) from None


def hub_model(name: str) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its checkpoint lacks, which transformers draws at random."""
    model, report = from_hub("AutoModel", name, output_loading_info=True)
    return model, sorted(report["missing_keys"])


def lacks_weights(name: str, missing: list[str]) -> UserError:
    """The error to raise when the model `name` would run on the random weights `missing`."""
    return UserError(
        f"The checkpoint of --model {split_revision(name)[0]} lacks {len(missing):,} of the network's weights, such as "
        f"{missing[0]}, so they would be random. Its keys may have a prefix: save the network itself with "
        "save_pretrained."
    )


def hub_tokenizer(name: str) -> Any:
    """The model's tokenizer. Without its files, transformers would make one that reads every word as unknown."""
    tokenizer = from_hub("AutoTokenizer", name)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(
            f"The tokenizer of --model {split_revision(name)[0]} knows no words. Save its files beside the model, "
            "with the tokenizer's save_pretrained."
        )
    return tokenizer


def hub_file(name: str, file: str) -> Path:
    """The local path of one of a model's files."""
    return Path(name, file) if Path(name).is_dir() else _downloaded(name, file, commit_of(name))


def hub_json(name: str, file: str) -> dict[str, Any]:
    """The contents of one of a model's JSON files."""
    try:
        return dict(json.loads(hub_file(name, file).read_bytes()))
    except (OSError, json.JSONDecodeError) as error:
        raise unavailable(name, error) from None


def image_processing(name: str) -> dict[str, Any]:
    """The settings of a model's image processor: in their own file, or in that of a processor of images and text."""
    try:
        return hub_json(name, "preprocessor_config.json")
    except UserError:
        with contextlib.suppress(UserError, KeyError):
            return dict(hub_json(name, "processor_config.json")["image_processor"])
        raise


def unavailable(name: str, error: Exception) -> UserError:
    """The error to raise when `error` kept the model `name` from loading."""
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    cause = textwrap.shorten(cause, 200).rstrip(".")
    return UserError(f"Cannot load --model {name}: {cause}. Check the name and the connection, or give a local folder.")
