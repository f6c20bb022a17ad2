"""`--use_wandb`: a copy of the CSV logs in Weights & Biases, with WILDS's keys, such as `val_eval/acc_avg`."""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, suggestion, warn
from shiftzoo.core.extras import require
from shiftzoo.runs.console import Console


def check_wandb(config: Config) -> None:
    """Refuse options that wandb would refuse, and say so if they do nothing."""
    if not config.use_wandb:
        if config.wandb_kwargs or config.wandb_api_key_path:
            warn("--wandb_kwargs and --wandb_api_key_path do nothing without --use_wandb.")
        return
    known = inspect.signature(require("wandb", "wandb", "--use_wandb").init).parameters
    if refused := config.wandb_kwargs.keys() - known.keys():
        name = min(refused)
        raise UserError(f"--wandb_kwargs: wandb.init has no option '{name}'. {suggestion(name, known)}")
    path = config.wandb_api_key_path
    if path and not Path(path).is_file():
        raise UserError(f"--wandb_api_key_path: there is no file {path}. Give one that holds the key.")


@contextmanager
def copying_to_wandb(config: Config, console: Console) -> Iterator[None]:
    """Within the block, the rows of the run's logs also go to a run of wandb's, if the settings ask for that."""
    check_wandb(config)
    if not config.use_wandb:
        yield
        return
    wandb = require("wandb", "wandb", "--use_wandb")
    if config.wandb_api_key_path:
        os.environ["WANDB_API_KEY"] = Path(config.wandb_api_key_path).read_text("utf-8-sig").strip()
    # wandb takes only text for a name, a group and so on, and a flag reads 7 as a number.
    options = {
        name: str(value) if type(value) in (int, float) else value for name, value in config.wandb_kwargs.items()
    }
    if isinstance(options.get("tags"), str):
        options["tags"] = [options["tags"]]
    try:
        run = wandb.init(**{"config": config.settings(), "reinit": "create_new"} | options)
    except (wandb.Error, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"wandb did not start: {cause} To log locally, add --wandb_kwargs mode=offline.") from None

    def send(file: str, row: Mapping[str, Any]) -> None:
        run.log({f"{Path(file).stem}/{column}": value for column, value in row.items()})

    console.on_row = send
    try:
        with run:
            yield
    finally:
        console.on_row = None
