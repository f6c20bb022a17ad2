"""Published protocols, and the tables of a comparison that has several parts.

The rows and the draws that are expected here came from running DomainBed's and SubpopBench's own code.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shiftzoo
from helpers import ROOT, patient_rows, read_json, read_rows, write_images, write_patients, write_reviews
from shiftzoo.data import augment
from shiftzoo.data.augment import ImageViews
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.domainbed import out_rows, seed_hash
from shiftzoo.learners.catalog import learner_for
from shiftzoo.training.settings import with_defaults

pytestmark = [
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
    pytest.mark.usefixtures("no_baselines"),
]
TABLE = {"target": "ill", "domain": "site"}
QUICK = {"n_workers": 0, "quiet": True, "n_trials": 1, "algorithms": ["ERM"], "model_kwargs": {"width": 8}}


def loaded(**settings):
    return load_dataset(with_defaults(settings))


def markdown_tables(folder="study"):
    blocks = [block for block in Path(folder, "results.md").read_text().split("\n\n") if block.startswith("|")]
    return [[line.strip("| ").split(" | ") for line in block.splitlines() if "---" not in line] for block in blocks]


def test_domainbeds_rows():
    assert seed_hash(0, 0) == 894182419
    rows = [{"site": "AB"[i >= 10], "dose": i % 7, "ill": i % 2} for i in range(20)]
    write_patients("ten.csv", rows)
    splits = loaded(dataset="ten.csv", protocol="domainbed", test_domains=["A"], **TABLE).splits
    assert splits["oracle_val"].ids.tolist() == [2, 3]
    assert splits["test"].ids.tolist() == [0, 1, 4, 5, 6, 7, 8, 9]
    splits = loaded(dataset="ten.csv", protocol="domainbed", test_domains=["B"], **TABLE).splits
    assert splits["val"].ids.tolist() == [2, 3]
    assert np.flatnonzero(out_rows(np.full(23, 3), trial=2)).tolist() == [10, 11, 12, 22]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(0, 5))
def test_a_domains_rows_do_not_depend_on_how_they_lie_among_the_others(domains, trial):
    domains = np.array(domains)
    for domain, size in enumerate(np.bincount(domains)):
        own = out_rows(domains, trial)[domains == domain]
        assert own.sum() == size // 5
        assert own.tolist() == out_rows(np.full(size, domain), trial).tolist()


@pytest.mark.parametrize(
    ("settings", "trial", "expected"),
    [
        ({"protocol": "domainbed"}, 1, (2.7028930742148706e-05, 0.00044832883881609976, 2 * 39, 0.5)),
        ({"protocol": "domainbed", "split_seed": 2}, 7, (4.451235671690321e-05, 7.61339855085641e-06, 2 * 22, 0.1)),
        ({"protocol": "domainbed", "model": "cnn"}, 1, (0.00011906162909279594, 0.0, 2 * 372, None)),
        (
            {"protocol": "domainbed", "lr": 0.5, "model_kwargs": {"dropout": 0.2}},
            1,
            (0.5, 0.00044832883881609976, 78, 0.2),
        ),
        ({"protocol": "subpopbench"}, 3, (0.0004867234039087047, 0.0007217147169662354, 65, 0.0)),
        ({"protocol": "subpopbench", "model": "mlp"}, 3, (0.0004867234039087047, 0.0007217147169662354, 143, None)),
        ({"protocol": "subpopbench", "model": "some/bert"}, 3, (1.0362431488602284e-05, 0.0007217147169662354, 8, 0.1)),
    ],
)
def test_a_search_draws_the_benchmarks_own_values(settings, trial, expected):
    if settings.get("model") == "some/bert":
        write_reviews()
        settings = settings | {"dataset": "reviews.csv", "target": "mood", "domain": "shop"}
    else:
        write_images(per_class=5)
        settings = settings | {"dataset": "pictures", "test_domains": ["night"]}
    drawn = learner_for(settings).draw(trial, 0, loaded(**settings))
    assert (
        drawn["lr"],
        drawn["weight_decay"],
        drawn["batch_size"],
        drawn.get("model_kwargs", {}).get("dropout"),
    ) == expected


def test_domainbeds_training(train):
    write_images()
    assert with_defaults({"dataset": "PACS", "protocol": "domainbed"}).model == "resnet50.tv_in1k"
    settings = {"dataset": "pictures", "test_domains": ["night"], "protocol": "domainbed", "algorithm": "deepCORAL"}
    settings |= {"model": "test_resnet", "model_kwargs": {"pretrained": False}, "target_resolution": [16]}
    experiment = learner_for(settings).prepare(loaded(**settings))
    config, algorithm = experiment.config, experiment.algorithm
    assert (config.n_steps, config.eval_every, config.lr, config.batch_size) == (5001, 300, 5e-5, 64)
    assert (config.val_metric, config.additional_train_transform) == ("group_mean_acc", "crop_and_jitter")
    batch = next(algorithm.train_loader().epoch(0))
    assert batch.metadata[:, 0].bincount().tolist() == [20, 20]
    assert (batch.x[:, 2].mean((1, 2)) > 0.4).any()  # no file is blue
    algorithm.update(batch)
    assert algorithm.model.featurizer.network.bn1.num_batches_tracked == 0


def test_the_changes_of_colour_are_torchvisions():
    from torchvision.transforms import functional

    x = torch.rand(3, 3, 6, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    x[0, :, 0] = 0.5
    for change in augment.CHANGES:
        for amount in (-0.3, 0.2):
            theirs = getattr(functional, f"adjust_{change.__name__}")(x, amount + (change is not augment.hue))
            torch.testing.assert_close(change(x, torch.tensor(amount).to(x)).clamp(0, 1), theirs, atol=1e-6, rtol=0)
    views = augment.jittered(x[1:2].repeat(2000, 1, 1, 1), np.random.default_rng(0))
    assert (views[:, 0] == views[:, 1]).all((1, 2)).double().mean() == pytest.approx(0.1, abs=0.02)


def test_a_crop_keeps_most_of_the_image_and_stays_inside_it():
    ramp = (torch.arange(50) + 0.5) / 50
    x = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")).repeat(500, 1, 1, 1)
    views = ImageViews(0, mirrors=True).jitter(x, np.random.default_rng(0), crops=True)
    width, height = (views[:, 0, 0, 40] - views[:, 0, 0, 10]) / 0.6, (views[:, 1, 40, 0] - views[:, 1, 10, 0]) / 0.6
    area, ratio = width.abs() * height, width.abs() / height
    assert 0.699 < area.min() < 0.72 < 0.95 < area.max() < 1.001
    assert 0.749 < ratio.min() < 0.8 < 1.25 < ratio.max() < 1.334
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.07)


def test_each_of_domainbeds_trials_has_its_own_winner_and_the_table_follows_from_the_logs(said):
    write_patients("patients.csv")
    write_patients("R&D_100%.csv", patient_rows(120))
    options = QUICK | TABLE | {"n_trials": 2, "n_seeds": 2, "n_steps": 9, "eval_every": 3, "test_domains": ["C", "D"]}
    shiftzoo.compare(datasets=["patients.csv", "R&D_100%.csv"], protocol="domainbed", **options)

    def by_hand(dataset, domain, oracle=False):
        found = []
        for trial in sorted(Path("study").glob(f"{dataset}*/repeat*")):
            choices = []
            for run in sorted(trial.glob(f"runs/ERM*/{domain}-*/*")):
                val, out, test = (read_rows(run / f"{split}_eval.csv") for split in ("val", "oracle_val", "test"))
                means = [np.mean([float(row[f"acc_site:{it}"]) for it in "ABCD" if it != domain]) for row in val]
                own = list(zip(means, (float(row["acc_avg"]) for row in test), strict=True))
                choices += [(float(out[-1]["acc_avg"]), own[-1][1])] if oracle else own
            found.append(100 * max(choices, key=lambda it: it[0])[1])
        return np.array(found)

    def cell(values):
        return f"{values.mean():.1f} ± {values.std() / np.sqrt(2):.1f}"

    (c, d), others = (by_hand("patients", it) for it in "CD"), (by_hand("R-D", "C") + by_hand("R-D", "D")) / 2
    first, _, across = markdown_tables()
    assert first == [["Algorithm", "C", "D", "Avg"], ["ERM", cell(c), cell(d), f"{np.mean([c, d]):.1f}"]]
    assert across[1] == ["ERM", cell((c + d) / 2), cell(others), f"{np.mean([(c + d) / 2, others]):.1f}"]
    assert len({read_json(path)["fingerprints"]["C"] for path in Path("study").glob("patients*/*/study.json")}) == 2
    assert r"\textbf{R\&D\_100\%.csv}" in Path("study/results.tex").read_text()
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "study/results.tex"], check=True, capture_output=True)
    said("report study --goal worst_group --output worst")
    assert "percent. Chosen by the validation rows, for the worst group." in Path("worst/results.md").read_text()
    assert "oracle" in said("report study --selection oracle --output oracle")
    assert markdown_tables("oracle")[0][1][1] == cell(by_hand("patients", "C", oracle=True))

    # A new method joins, and nothing else is trained again.
    stamps = {path: path.stat().st_mtime_ns for path in Path("study").rglob("outcome.json")}
    said(f"compare --plugin {ROOT / 'examples/worst_group.py'} --algorithms WorstGroup --n_workers 0")
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    assert [row[0] for row in markdown_tables()[2]] == ["Algorithm", "ERM", "WorstGroup"]
    assert markdown_tables()[2][1] == across[1]
    assert "other values of n_steps" in said("compare --n_steps 10", 2)

    shutil.rmtree(next(Path("study").glob("patients*/repeat1")))
    shutil.rmtree(next(Path("study").glob("R-D*")))
    assert "has not been run" in said("report study")
    assert markdown_tables()[0][1][1] == f"{c[0]:.1f}†"
    assert markdown_tables()[1][1][2:] == ["X", "X"]


def test_subpopbench_searches_on_one_seed_and_reruns_the_winner():
    options = QUICK | {"n_trials": 2, "n_seeds": 2, "n_steps": 4, "frac": 0.3, "keep_runs": "all"}
    comparison = shiftzoo.compare("colored_digits", protocol="subpopbench", **options)
    runs = sorted(Path("study").glob("*/runs/ERM*/*/*"), key=lambda run: run.name.partition("_")[2])
    assert [run.name.partition("_seed")[2] for run in runs] == ["0", "0", "500", "501"]
    config = read_json(runs[0] / "config.json")
    assert (config["optimizer"], config["optimizer_kwargs"], config["val_metric"]) == (
        "SGD",
        {"momentum": 0.9},
        "acc_wg",
    )
    worst = np.mean([read_json(run / "summary.json")["splits"]["test"]["acc_wg"] for run in runs[2:]])
    assert comparison.summary["colored_digits"][0] == pytest.approx(worst)
    assert markdown_tables()[0][0] == ["Algorithm", "Average", "Worst group"]


def test_a_single_source_trains_once_and_is_tested_on_each_other_domain():
    write_patients("patients.csv", [row for row in patient_rows() if row["site"] != "D"][:-7])
    comparison = shiftzoo.compare("patients.csv", single_source=True, n_seeds=1, n_epochs=1, **QUICK, **TABLE)
    (run,) = Path("study").glob("*/from_B*/runs/ERM*/*/*seed500")
    rows = {split: pd.read_csv(run / f"{split}_pred.csv") for split in ("train", "val", "test")}
    assert set(rows["train"]["row_id"] % 3) == set(rows["val"]["row_id"] % 3) == {1}
    right = (rows["test"]["label"] == rows["test"]["prediction"]).groupby(rows["test"]["row_id"] % 3).mean()
    own = comparison.results.query("source == 'B' and algorithm == 'ERM'")
    assert dict(zip(own["test_domain"], own["value"], strict=True)) == pytest.approx({"A": right[0], "C": right[2]})
    assert markdown_tables()[3][1][2] == f"{100 * right.mean():.1f}"


def write_years():
    """The label is 1 in three rows of four up to 2002, and then in ever fewer, so a constant's score is known."""
    ones = {2000: 30, 2001: 30, 2002: 30, 2003: 20, 2004: 10, 2005: 4}
    rows = [
        {"day": f"{year}-06-{i % 28 + 1:02}", "x": i % 3, "y": int(i < n)}
        for year, n in ones.items()
        for i in range(40)
    ]
    write_patients("years.csv", rows)
    return {"target": "y", "time": "day", "model": "constant", "n_seeds": 1} | QUICK | {"model_kwargs": {}}


def test_wild_times_fixed_protocol():
    options = write_years()
    dataset = loaded(dataset="years.csv", target="y", time="day", protocol="eval_fix", test_from="2003")
    assert {name: len(rows) for name, rows in dataset.splits.items()} == {"train": 108, "val": 12, "test": 120}
    assert np.bincount(dataset.splits["val"].metadata[:, 0]).tolist() == [4, 4, 4]
    by_share = loaded(dataset="years.csv", target="y", time="day", protocol="eval_fix", test_share=0.25)
    assert np.bincount(by_share.splits["test"].metadata[:, 0]).tolist() == [0, 0, 0, 0, 40, 40]
    with pytest.raises(shiftzoo.UserError, match="whole years"):
        loaded(dataset="years.csv", target="y", time="day", protocol="eval_fix", test_from="2003-06-10")
    shiftzoo.compare("years.csv", protocol="eval_fix", test_from="2003", **options)
    assert markdown_tables()[0][1][2:] == [f"{(50 + 25 + 10) / 3:.1f}", "10.0"]


def test_wild_times_stream():
    comparison = shiftzoo.compare("years.csv", protocol="eval_stream", horizon=2, test_from="2002", **write_years())
    tested = comparison.results.query("algorithm == 'ERM'").groupby("cut")["test_domain"].agg(list).to_dict()
    assert tested == {str(year): [str(year), str(year + 1), "in distribution"] for year in (2002, 2003, 2004)}
    assert markdown_tables()[0][1][2:] == [f"{(62.5 + 37.5 + 17.5) / 3:.1f}", f"{(50 + 25 + 10) / 3:.1f}"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare --protocol domainbed", "has splits of its own"),
        ("compare --datasets rotated_digits nowhere.csv", "'nowhere.csv' is not a file"),
        ("compare --dataset rotated_digits --datasets colored_digits", "Keep one"),
        ("compare --single_source", "does not apply"),
        ("compare {table} --single_source --test_domains D", "Leave out --test_domains"),
        ("compare {table} --protocol domainbed --val_share 0.3", "decides what --val_share would"),
        ("compare {table} --protocol eval_fix", "need --time"),
        ("compare --dataset patients.csv --target ill --time age --protocol eval_stream", "needs --horizon"),
        ("train {table} --protocol eval_stream", "is for `shiftzoo compare`"),
        ("train {table} --horizon 2", "acts only with --protocol"),
        ("train {table} --train_domains A B C D", "one or more to test on"),
        ("train {table} --additional_train_transform jitter", "Only images"),
        ("fit {table} --protocol domainbed", "not a setting of `fit`"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(words, message, patients, command):
    assert message in command(words.format(table="--dataset patients.csv --target ill --domain site"), 2)
    assert not Path("study").exists()


def test_every_cut_of_a_stream_has_the_same_methods_although_the_first_has_one_domain():
    options = write_years() | {"model": "ridge", "algorithms": []}
    results = shiftzoo.compare("years.csv", protocol="eval_stream", horizon=4, **options).results
    assert results.groupby("cut")["algorithm"].agg(set).tolist() == [{"ERM", "ReSample", "groupDRO"}] * 2
