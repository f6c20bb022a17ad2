"""Knowing our files in a folder that has no record of them: one from an earlier release, or a copy without it.

A file counts only if the run or study in that folder would have written it, and it begins as that file would.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shiftzoo.runs.files import beginning, json_if_whole

_BYTES_READ = 1 << 16
_CHECKPOINT = rb'(?s).{8}\{"__metadata__":\{"shiftzoo":"\{\\"format\\"'
_SUMMARY = rb'\{\s+"format": \d+,\s+"status"'
_SPLIT = "(train|val|id_val|ood_val|id_test|test)"
_EVAL, _PRED = rb"epoch,([^\n]*,)?(adj_acc|acc|mse)_avg,", rb"row_id,group,label"

Patterns = dict[str, bytes]
"""For each pattern of names, that of the file's beginning."""

_RUN: Patterns = {
    r"config\.json": rb"",
    r"summary\.json": _SUMMARY,
    r"groups\.csv": rb"group,used_in,name,",
    r"(best|last|schema|reference)\.safetensors": _CHECKPOINT,
    r"found_groups\.csv": rb"row_id,split,environment,inferred_group\r\n",
    r"found_environments\.csv": rb"environment,train_rows,",
    r"found_free_energy\.csv": rb"(class,)?iteration,split,rows,free_energy,rolled_back\r\n",
    r"found_segments\.csv": rb"last_step,val_loss,averaged\r\n",
    r"found_members\.csv": rb"lr,weight_decay,dropout,val_score,averaged\r\n",
    r"found_(sheet|samples)\.png": rb"(?s)\x89PNG.{33}iTXtDescription",
}
_RUN_WITH: dict[str, Patterns] = {
    "save_step": {r"epoch_\d+\.safetensors": _CHECKPOINT},
    "keep_history": {r"history\.safetensors": _CHECKPOINT},
    "monitor_rows": {r"found_hardest\.csv": rb"group,row_id,label"},
}
_EVALUATION: Patterns = {r"summary\.json": _SUMMARY, rf"{_SPLIT}_eval\.csv": _EVAL, rf"{_SPLIT}_pred\.csv": _PRED}
_EXPORT: Patterns = {
    r"model\.safetensors": rb'(?s).{8}\{"__metadata__":\{"shiftzoo"',
    r".+_split:.+_epoch:best_pred\.csv": rb"[-\d.e]+\n",
}
_BELOW_A_RUN = {
    r"eval_only_(best|epoch_\d+)": (_EVALUATION, "run"),
    "tensorboard": ({r"events\.out\.tfevents\..+": rb"(?s).{,40}brain\.Event.*(train|val)/(acc|mse)_avg"}, "run"),
    "export": (_EXPORT, "export"),
}
"""For each pattern of a folder's name, its files and their part."""
_STUDY: Patterns = {
    r"study\.json": rb"",
    r"histories\.parquet": rb"PAR1",
    r"stacks\.json": rb'\{\s+"format": \d+,\s+"stacks"',
}
_BELOW_A_STUDY = {
    "test_labels": ({r".*[0-9a-f]{6}\.safetensors": _CHECKPOINT}, "../study.json"),
    "histories": ({r"[0-9a-f]{16}\.parquet": rb"PAR1"}, "../../../../study.json"),
    "[0-9a-f]{16}(-rows)?": ({r"\d+\.safetensors": _CHECKPOINT}, "../../study.json"),  # a stack's checkpoints
    r"trial\d+_seed\d+": (
        {r"outcome\.json": rb'\{\s+"status"', r"history\.safetensors": _CHECKPOINT},
        "../../../../study.json",
    ),
}
"""For each pattern of a folder's name, its files, and the way from it to its study's design."""
_REPORT: Patterns = {
    r"report\.html": rb"",
    r"results\.md": rb"(?sm).*?^\| method \| .*?^\|---\|",
    r"results\.tex": rb"\\begin\{table\}\n\\centering\\footnotesize\\setlength",
    r"results\.csv": rb"algorithm,test_domain,seed,metric,value,[^\n]*selection",
    r"summary\.csv": rb"algorithm,metric,value,low,high,difference,",
}


def recognized_files(folder: Path) -> Iterator[tuple[Path, str, bool]]:
    """Each file that is provably ours, the part that it belongs to, and whether it is a log."""
    for patterns, part, is_log in _expected(folder) if folder.is_dir() else ():
        for path in sorted(folder.iterdir()):
            start = next((start for names, start in patterns.items() if re.fullmatch(names, path.name)), None)
            if start is not None and path.is_file() and re.match(start, beginning(path, _BYTES_READ)):
                yield path, part, is_log


def _expected(folder: Path) -> Iterator[tuple[Patterns, str, bool]]:
    if config := _config_in(folder):
        yield from _of_run(folder, config)
    if {"format", "methods", "fingerprints"} <= json_if_whole(folder / "study.json").keys():
        yield _STUDY, "study", False
    if b"<title>shiftzoo: " in beginning(folder / "report.html", _BYTES_READ):
        yield _REPORT, "report", False
    for names, (patterns, part) in _BELOW_A_RUN.items():
        if re.fullmatch(names, folder.name) and _config_in(folder.parent):
            yield patterns, part, folder.name == "tensorboard"
    for names, (patterns, study) in _BELOW_A_STUDY.items():
        if re.fullmatch(names, folder.name) and Path(os.path.normpath(folder / study)).exists():
            yield patterns, "study", False


def _of_run(folder: Path, config: dict[str, Any]) -> Iterator[tuple[Patterns, str, bool]]:
    header = beginning(folder / "groups.csv", _BYTES_READ).decode(errors="replace").partition("\r")[0]
    splits = "(" + "|".join(["train", "val", *re.findall(rf",n_{_SPLIT}\b", header)]) + ")"
    files = _RUN | {rf"{splits}_pred\.csv": _PRED}
    for setting, patterns in _RUN_WITH.items():
        if config.get(setting):
            files |= patterns
    if json_if_whole(folder / "summary.json").get("status") != "completed":
        files[r"previous\.safetensors"] = _CHECKPOINT
    logs = {
        r"log\.txt": rb"(?sm).*?^Algorithm: .*?^Hparams: ",
        rf"{splits}_eval\.csv": _EVAL,
        rf"{splits}_algo\.csv": rb"epoch,batch,[^\n]*_(group:0|avg),",
    }
    if config.get("monitor_rows"):
        logs[r"train_rows\.csv"] = rb"epoch,row_id,group,loss\r\n"
    yield files, "run", False
    yield logs, "run", True


def _config_in(folder: Path) -> dict[str, Any]:
    config = json_if_whole(folder / "config.json")
    return config if "data_fingerprint" in config else {}
