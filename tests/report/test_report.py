"""`shiftzoo report` on runs and sweeps, and what a report's page says."""

import re
from pathlib import Path

import pandas as pd
import pytest

import shiftzoo
from helpers import read_rows
from shiftzoo.algorithms import ERM
from shiftzoo.cli.main import main
from shiftzoo.report.writing import report
from shiftzoo.runs.console import Console

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DATA = "--dataset patients.csv --target ill --domain site --batch_size 32 --n_epochs 3 --lr 0.01 --device cpu"


def test_runs_on_other_data_are_not_averaged(patients, command):
    Path("copy.csv").write_bytes(Path("patients.csv").read_bytes())
    command(f"train {DATA} --test_domains A --log_dir runs/a")
    command(f"train {DATA.replace('patients', 'copy')} --test_domains B --log_dir runs/b")
    with pytest.raises(shiftzoo.UserError, match="Report them apart"):
        report(Path("runs"), Console(quiet=True))


def test_a_report_of_runs_made_one_by_one(patients, train, command):
    runs = {
        (name, lr, seed): train(
            f"{patients} --algorithm {name} --lr {lr} --seed {seed} --n_epochs 2", f"runs/{name}_{lr}_{seed}"
        )
        for name, lr, seed in [(name, lr, seed) for name in ("ERM", "SD") for lr in (1e-6, 0.02) for seed in (0, 1)]
    }
    command("report runs")
    values = {
        (row["algorithm"], 0.02, int(row["seed"])): float(row["value"])
        for row in read_rows("runs/results.csv")
        if row["group"] == "worst"
    }
    assert values == pytest.approx(
        {key: run["splits"]["test"]["acc_wg"] for key, run in runs.items() if key[1] == 0.02}
    )
    command("report runs/ERM_0.02_0 --output single")
    assert "no verdict" in Path("single/report.html").read_text()
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("precious")
    assert "would replace" in command("report runs --output mine", status=2)
    assert Path("mine/results.csv").read_text() == "precious"
    written = (predictions := Path("runs/ERM_0.02_0/test_pred.csv")).read_text()
    for edited in (written.replace(",", ";"), "\n".join(written.splitlines()[:-1])):
        predictions.write_text(edited)
        assert "not as the run wrote it" in command("report runs", status=2)


def test_a_domainbed_sweep_gives_domainbeds_means(real_data, capsys):
    assert main(["report", str(real_data / "domainbed_sweep"), "--output", "out"]) == 0

    def means(text):
        rows = [re.sub(r"(\+/-|±) \S+", "", line) for line in text.splitlines() if line.startswith("ERM")]
        return [numbers for row in rows if len(numbers := re.findall(r"\d+\.\d", row)) == 5]

    expected = means((real_data / "domainbed_sweep" / "expected_results.txt").read_text())
    assert len(expected) == 3
    assert means(capsys.readouterr().out) == expected


def test_domainbeds_three_rules_on_a_sweep_written_here(command):
    # Step 0 is best on the training domains' out rows, step 1 on the domains left out, and step 2 is the last.
    for held_out in ([0], [0, 1], [0, 2]):
        folder = Path("sweep", str(held_out))
        folder.mkdir(parents=True)
        (folder / "done").touch()
        args = {"dataset": "Mine", "algorithm": "ERM", "test_envs": held_out, "trial_seed": 0, "hparams_seed": 0}
        steps = pd.DataFrame(
            {"args": [args] * 3, "step": range(3), "env0_in_acc": [0.1, 0.2, 0.3], "env0_out_acc": [0, 1, 0]}
        )
        steps["ema/env5_out_acc"] = 0.5  # a fork's own score
        for i in (1, 2):
            steps[f"env{i}_in_acc"], steps[f"env{i}_out_acc"] = [0.5, 0.9, 0.5], [0.9, 0.5, 0.5]
        steps.to_json(folder / "results.jsonl", orient="records", lines=True)
    command("report sweep")
    assert [float(row["value"]) for row in read_rows("sweep/results.csv")] == [0.1, 0.2, 0.3]
    Path("sweep/[0]/done").unlink()
    command("report sweep")
    for text in (Path("sweep", name).read_text() for name in ("report.html", "results.md")):
        assert "is not done" in text
        assert str(Path.cwd()) not in text
    log = Path("sweep/[0]/results.jsonl")
    log.write_text(log.read_text().replace('"trial_seed":0', '"trial_seed":"0"', 1))
    assert "line 1, is not a record" in command("report sweep", status=2)


def test_a_folder_of_wilds_logs_is_pointed_to_load_run(said):
    Path("wilds").mkdir(), Path("empty").mkdir()
    Path("wilds/val_eval.csv").write_text("epoch,acc_avg\n0,0.5\n")
    assert "shiftzoo.load_run" in said("report wilds", status=2)
    assert "none" not in said("report empty", status=2)


@pytest.mark.pitfall("Unequal comparison")
@pytest.mark.pitfall("Error bars misdescribed")
@pytest.mark.pitfall("False certainty")
def test_a_report_shows_samplers_a_balanced_erm_what_varied_and_what_is_missing(command):
    class Broken(ERM):
        def objective(self, results):
            raise OSError("no luck")

    command("compare --algorithms groupDRO Broken --n_trials 2 --n_seeds 3 --n_epochs 1 --frac 0.3 --n_workers 0")
    page = Path("study/report.html").read_text()
    methods = page.partition("<h2>The methods</h2>")[2].partition("</table>")[0].split("<tr>")
    samplers = {row.split(">")[1].removesuffix("</td"): row for row in methods[2:]}
    assert "all rows equally often" in samplers["ERM"]
    assert all("groups balanced" in samplers[name] for name in ("groupDRO", "ReSample"))
    assert "ReSample (group-balanced ERM)" in page

    assert "intervals over seeds and test rows; the settings are held fixed" in page
    runs = pd.read_csv("study/results.csv").query("algorithm == 'groupDRO' and metric == 'acc_avg'")
    assert (runs["trial"].nunique(), runs["seed"].nunique()) == (1, 3)

    assert "A dash means that no setting completed" in page
    assert "no luck" in page
    assert {row["value"] for row in read_rows("study/summary.csv") if row["algorithm"] == "Broken"} == {"nan"}


@pytest.mark.parametrize(("data", "clears"), [(DATA, False), ("--dataset rotated_digits --n_epochs 1", True)])
def test_the_advised_command_holds_no_domain_out(patients, said, data, clears):
    domain = "75" if clears else "A"
    printed = said(f"compare {data} --test_domains {domain} --algorithms ERM --n_trials 1 --n_seeds 1 --n_workers 0")
    (advice,) = [line for line in printed.splitlines() if line.startswith("shiftzoo train")]
    assert ("--test_domains" in advice) == clears
    said(f"{advice.removeprefix('shiftzoo ')} --log_dir advised")
    assert shiftzoo.load_run("advised").summary["splits"].keys() == {"train", "val"}
