"""Runs with several stages or several methods, through the command line."""

import itertools
from pathlib import Path

import pytest
import torch

import shiftzoo
from helpers import (
    BUILT_IN,
    ROOT,
    build,
    flat,
    last_weights,
    patient_rows,
    read_json,
    read_rows,
    same_tensors,
    toy_dataset,
    write_patients,
)
from shiftzoo.cli.main import main
from shiftzoo.conformance.bench import steps, trained

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def stages_in(path):
    return [stage for stage, _ in itertools.groupby(row["stage"] for row in read_rows(path))]


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "CMixup"])
@pytest.mark.pitfall("A zoo entry never ran")
def test_every_algorithm_runs_by_name_and_its_saved_weights_give_its_scores(name, train):
    summary = train(f"--algorithm {name} --n_steps 8 --frac 0.3")
    assert main(["train", "--eval_only", "--log_dir", "run"]) == 0
    assert read_json("run/eval_only_best/summary.json")["splits"] == summary["splits"]
    assert shiftzoo.load_run("run").predict(torch.rand(3, 2, 8, 8))[["prob_0", "prob_1"]].sum(axis=1).gt(0.999).all()


def test_the_catalogue_is_up_to_date(capsys):
    assert main(["list", "algorithms", "--markdown"]) == 0
    assert capsys.readouterr().out == (ROOT / "docs" / "reference" / "algorithms.md").read_text()


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ("--algorithm JTT", ["first", "second"]),
        ("--algorithm DiWA --hparams n_members=2", ["start", "member 1", "member 2", "average"]),
        ("--algorithm IRM --infer_groups xrm --combine DFR", ["twins", "final/features", "final/head"]),
    ],
)
def test_every_stage_is_logged_and_only_the_last_is_chosen(flags, stages, patients, train):
    # The worst score wins here, which is the first stage's first; and with this patience it would end the run too.
    summary = train(f"{patients} {flags} --n_steps 60 --val_metric log_loss --val_metric_decreasing false --patience 1")
    assert stages_in("run/val_eval.csv") == stages_in("run/test_algo.csv") == stages
    assert stages_in("run/train_algo.csv") == [stage for stage in stages if stage != "average"]
    final = [row for row in read_rows("run/val_eval.csv") if row["stage"] == stages[-1]]
    assert summary["splits"]["val"]["log_loss"] == max(float(row["log_loss"]) for row in final)


def test_stages_share_the_runs_steps_and_scale_their_switches(patients, train):
    assert (
        train(f"{patients} --algorithm IRM --combine CRT --n_steps 40 --hparams first_stage_fraction=0.5")["steps"]
        == 40
    )
    expected = {
        "anneal_steps": 2,  # 500 in 5,000 of the first stage's 20
        "CRT.first_stage_fraction": 0.5,
        "CRT.head_lr": 0.01,
    }
    assert read_json("run/config.json")["hparams"].items() >= expected.items()
    train("--config run/config.json --device cpu", "again")
    assert same_tensors(last_weights("run"), last_weights("again"))


def test_swad_ends_the_run_with_its_average(patients, train):
    summary = train(f"{patients} --algorithm SWAD --lr 0.05 --n_epochs 60 --hparams tolerance_ratio=0.01")
    assert summary["stopped_early"]
    assert summary["best_step"] == summary["steps"] == int(read_rows("run/found_segments.csv")[-1]["last_step"])
    assert train("--resume") == summary


@pytest.mark.parametrize("name", ["CRT", "DFR", "AFR"])
def test_retraining_leaves_the_featurizer_and_its_statistics(name):
    algorithm, frozen = build(name, n_steps=12, model_kwargs={"batch_norm": True}), None
    for batch in steps(algorithm):
        if algorithm.stage == "head" and frozen is None:
            frozen = {key: value.clone() for key, value in algorithm.model.featurizer.state_dict().items()}
        algorithm.update(batch)
    assert same_tensors(frozen, algorithm.model.featurizer.state_dict())


def ids_by_stage(algorithm):
    seen = {}
    for batch in steps(algorithm):
        seen.setdefault(algorithm.stage, set()).update(batch.ids.tolist())
        algorithm.update(batch)
    return seen


def test_dfr_fits_and_selects_on_different_validation_rows():
    dfr = build("DFR", n_steps=12)
    seen, val = ids_by_stage(dfr), set(dfr.context.val.ids.tolist())
    assert seen["features"] == set(range(96))
    assert len(val) == 48
    assert seen["head"] == set(range(96, 192)) - val


def test_afrs_stages_divide_the_training_rows():
    seen = ids_by_stage(build("AFR", n_steps=12))
    assert len(seen["head"]) == 19
    assert seen["features"] == set(range(96)) - seen["head"]


@pytest.mark.parametrize("name", ["EIIL", "XRM", "JTT", "LfF", "AFR", "XRM DFR"])
def test_methods_without_groups_never_read_them(name):
    name, *combine = name.split()
    relabelled = toy_dataset()
    for rows in relabelled.splits.values():
        rows.metadata[:, 0] = rows.ids % 7 == 0
    hparams = {"steps": 20} if name == "EIIL" else {}
    first, second = (
        trained(build(name, dataset, n_steps=20, hparams=hparams, combine=combine)) for dataset in (None, relabelled)
    )
    assert torch.equal(flat(first.model), flat(second.model))


@pytest.mark.parametrize("flags", ["--algorithm EIIL --hparams exact=true", "--algorithm ReSample --infer_groups xrm"])
def test_inferred_groups_find_the_rows_whose_colour_misleads(flags, train):
    train(f"{flags} --n_epochs 20")
    found = {row["row_id"]: row["environment"] for row in read_rows("run/found_groups.csv") if row["split"] == "val"}
    predictions = read_rows("run/val_pred.csv")
    agreement = [(row["group"] in "12") == (found[row["row_id"]] == "1") for row in predictions]
    assert len(found) == len(predictions)
    assert sum(agreement) / len(agreement) > 0.9
    assert float(read_rows("run/val_algo.csv")[-1]["count_inferred:1"]) > 0
    assert read_rows("run/test_algo.csv")[-1]["acc_wg_inferred"] == "nan"


def test_inferred_groups_serve_a_table_that_has_none(patients, train):
    flags = "--dataset patients.csv --target ill --algorithm VREx --infer_groups eiil --hparams exact=true"
    assert train(f"{flags} --batch_size 16 --val_metric acc_wg_inferred")["status"] == "completed"


def test_one_empty_environment_gives_erm_and_a_warning():
    eiil = build("EIIL", n_steps=10)
    eiil.infer = lambda: torch.zeros_like(eiil.environment)
    with pytest.warns(match="plain ERM"):
        assert trained(eiil).inner.name == "ERM"


@pytest.mark.parametrize(
    "flags",
    [
        "--algorithm groupDRO --combine SWAD DFR --infer_groups xrm",
        "--algorithm DiWA --hparams greedy=true",
        "--algorithm MTL",
        *(f"--algorithm {name} --unlabeled_split test" for name in ("NoisyStudent", "FixMatch", "MMD")),
    ],
)
def test_test_labels_steer_nothing(flags, patients, train):
    first = train(f"{patients} {flags} --n_epochs 4", "a")
    flipped = {"yes": "no", "no": "yes"}
    write_patients(
        "patients.csv", [row | {"ill": flipped[row["ill"]]} if row["site"] == "D" else row for row in patient_rows()]
    )
    second = train(f"{patients} {flags} --n_epochs 4", "b")
    assert same_tensors(last_weights("a"), last_weights("b"))
    assert first["best_step"] == second["best_step"]
    assert first["splits"]["test"]["acc_avg"] == pytest.approx(1 - second["splits"]["test"]["acc_avg"])


def test_a_wrappers_checkpoint_holds_its_model_once_and_starts_another_run(patients, train):
    train(f"{patients} --n_epochs 1", "plain")
    summary = train(f"{patients} --algorithm SAM --n_epochs 1")
    assert Path("run/best.safetensors").stat().st_size < 1.2 * Path("plain/best.safetensors").stat().st_size
    assert train(f"{patients} --pretrained_model_path run --lr 0 --n_epochs 1", "copy")["splits"] == summary["splits"]


def test_the_stopping_loss_leaves_the_adversarys_out(patients, train):
    summary = train(f"{patients} --algorithm CDANN --n_epochs 3 --val_metric stopping_loss")
    rows = read_rows("run/val_algo.csv")
    assert [row["stopping_loss"] for row in rows] == [row["classification_loss"] for row in rows]
    assert summary["best_epoch"] == int(min(rows, key=lambda row: float(row["stopping_loss"]))["epoch"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--combine IRM", "--combine cannot take 'IRM'"),
        ("--combine EMA SWAD", "do the same job"),
        ("--algorithm SWAD --combine SWAD", "do the same job"),
        ("--algorithm Fish --combine SAM", "one step on one gradient"),
        ("--algorithm JTT --combine EMA", "several models itself"),
        ("--algorithm ARM --combine DFR", "more than a featurizer"),
        ("--algorithm MTL --infer_groups eiil", "groups of test rows"),
        ("--infer_groups xrm", "ERM would not use the groups"),
        ("--infer_groups swad", "Choices: EIIL, EM, XRM"),
        ("--hparams SAM.rho=1", "names no part of this run"),
        ("--algorithm SAM --hparams rho=1 SAM.rho=2", "set twice"),
        ("--combine DFR --infer_groups eiil --hparams first_stage_fraction=0.3", "Write EIIL.first_stage_fraction or"),
        ("--batch_size 1 --model_kwargs batch_norm=true", "batches of one row"),
    ],
)
def test_what_cannot_be_combined_is_refused(flags, words, patients, refused):
    assert words in refused(f"{patients} {flags}")
    assert not Path("run").exists()


def test_a_staged_run_keeps_its_length_and_its_parts(patients, train, refused):
    train(f"{patients} --algorithm CRT --n_epochs 2")
    assert "cannot be made longer" in refused("--resume --n_epochs 3")
    assert "combine is []" in refused("--resume --combine SAM")


def test_a_stage_counts_epochs_from_its_own_start():
    crt, rates = build("CRT", n_steps=14, batch_size=24, scheduler="StepLR", hparams={"first_stage_fraction": 0.5}), []
    for batch in steps(crt):
        rates.append(crt.inner.optimizer.param_groups[0]["lr"])
        crt.update(batch)
    assert rates[7:] == pytest.approx([0.01] * 4 + [0.001] * 3)


def test_an_earlier_stages_findings_are_kept(patients, train):
    train(f"{patients} --combine SWAD CRT --n_epochs 2")
    assert read_rows("run/found_segments.csv")


def test_a_score_that_a_stage_lacks_does_not_lower_its_rate(patients, train):
    flags = f"{patients} --algorithm XRM --n_epochs 8 --val_metric acc_wg_inferred"
    train(flags, "constant")
    train(f"{flags} --scheduler ReduceLROnPlateau --scheduler_kwargs patience=0")
    assert read_rows("run/val_eval.csv")[:4] == read_rows("constant/val_eval.csv")[:4]


def test_too_many_skips_fail_a_run_whose_last_stage_takes_no_steps(patients, capsys):
    flags = f"{patients} --algorithm DiWA --n_steps 20 --skip_grad_norm 1e-9 --log_dir run"
    assert main(["train", *flags.split()]) == 1
    assert "20 of its 20 steps were skipped" in capsys.readouterr().err


def test_weights_that_end_in_another_activation_are_refused(patients, train, refused):
    train(f"{patients} --algorithm URM --n_epochs 1", "urm")
    assert "ends_in_tanh" in refused(f"{patients} --pretrained_model_path urm")


def test_a_toml_file_names_a_parts_hyperparameter_with_a_dot(patients, train):
    Path("sam.toml").write_text('combine = ["sam"]\n[hparams]\nSAM.rho = 0.2\n')
    train(f"{patients} --config sam.toml --n_epochs 1")
    assert read_json("run/config.json")["hparams"]["SAM.rho"] == 0.2
