"""`--use_wandb`, offline."""

from pathlib import Path

import pytest

from helpers import read_rows


def test_every_row_of_the_logs_reaches_an_offline_run(patients, train, refused, monkeypatch, tmp_path):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_API_KEY", "")
    assert "Did you mean 'project'" in refused(f"{patients} --use_wandb --wandb_kwargs projet=a")
    import wandb

    sent, runs, log = [], set(), wandb.Run.log

    def noting(run, row):
        sent.append(row)
        runs.add((run.project, run.name, run.config["algorithm"], run.offline))
        log(run, row)

    monkeypatch.setattr(wandb.Run, "log", noting)
    Path("key.txt").write_text("f" * 40 + "\n")
    try:
        options = "--wandb_kwargs mode=offline project=zoo name=7 --wandb_api_key_path key.txt"
        train(f"{patients} --n_epochs 2 --algorithm VREx --use_wandb {options}")
    finally:
        wandb.teardown()
    assert runs == {("zoo", "7", "VREx", True)}
    for split, file, column in (("val", "eval", "acc_wg"), ("test", "eval", "acc_wg"), ("train", "algo", "penalty")):
        expected = [float(row[column]) for row in read_rows(f"run/{split}_{file}.csv")]
        key = f"{split}_{file}/{column}"
        assert [row[key] for row in sent if key in row] == pytest.approx(expected)
    (stored,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"val_eval/acc_wg" in stored.read_bytes()
    assert "ffff" not in Path("run/config.json").read_text()
