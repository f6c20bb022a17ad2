"""`shiftzoo adapt` with labels, and `predict --coverage` before and after it."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import special
from sklearn.metrics import balanced_accuracy_score, f1_score

import shiftzoo
from helpers import ROOT, clinic, read_json, write_images
from shiftzoo.adaptation import driver
from shiftzoo.data.encoding.inputs import matrix_of
from shiftzoo.data.io.files import frame_table
from shiftzoo.fitting import blending
from shiftzoo.predictors.reference import Reference
from shiftzoo.report.adaptation_words import adaptation_text
from shiftzoo.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def stays(n, seed, sites="D", rule=lambda it: 0):
    """The stay is 2 dose + `rule` + standard normal noise, and at site C thrice that noise."""
    rows = clinic(n, seed, sites).drop(columns="ill")
    noise = np.random.default_rng(seed + 1000).normal(size=n) * np.where(rows["site"] == "C", 3, 1)
    return rows.assign(stay=2 * rows["dose"] + rule(rows) + noise)


def even_blend(data, **settings):
    """The constant, the linear model and boosting, a third each."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(blending, "greedy_weights", lambda values, loss: np.full(len(values), 1 / len(values)))
        shiftzoo.fit(data, domain="site", models=["boosting"], n_folds=2, n_workers=0, quiet=True, **settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("trained"), {"domain": "site", "quiet": True}
    clinic(1500, 0, "ABC").to_csv(folder / "source.csv", index=False)
    stays(1500, 0, "ABC").to_csv(folder / "stays.csv", index=False)
    for name, data, target in (("run", "source.csv", "ill"), ("numbers", "stays.csv", "stay")):
        options = {"model": "ridge", "val_share": 0.3, "test_share": 0, "report_by": ["site", "ward"]}
        shiftzoo.train(folder / data, target=target, log_dir=folder / name, **options, **settings)
    even_blend(folder / "source.csv", target="ill", metric="f1", log_dir=folder / "blend")
    shutil.rmtree(folder / "blend/study")
    return folder


@pytest.fixture(autouse=True)
def runs(trained, isolated):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def adapted(name, rows, log_dir="new", **options):
    return shiftzoo.load_run(name).adapt(rows, log_dir=log_dir, overwrite=True, quiet=True, **options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_offset_in_the_log_odds_is_found_and_the_old_run_stays(said):
    clinic(400, 1, offset=2).to_csv("labelled.csv", index=False)
    before = contents("run")
    assert "400 labels show a shift" in said("adapt run labelled.csv --log_dir new")
    assert contents("run") == before
    shutil.rmtree("run")
    new, run = clinic(5000, 2, offset=2), shiftzoo.load_run("new")
    assert np.abs(run.predict(new)["prob_yes"] - special.expit(3 * new["dose"] + 2)).mean() < 0.03
    moves = run.summary["found"]["moves"]
    assert moves.pop("offset") > 1.5 > 0.5 > max(moves.values())
    accuracy = run.summary["found"]["gains"][0]
    assert accuracy["low"] > 0
    assert accuracy["after"] == pytest.approx(run.evaluate(new)["score"], abs=0.04)
    assert accuracy["after"] == run.summary["splits"]["val"]["acc_avg"]
    assert "400 labels show a shift" in said("report new")


def test_labels_like_the_sources_hardly_change_the_model():
    before = shiftzoo.load_run("numbers").predict(stays(200, 20))["prediction"]
    runs = [adapted("numbers", stays(40, seed + 1), f"{seed}") for seed in range(8)]
    assert sum(run.summary["found"]["chance"] < 0.5 for run in runs) == 8
    # The noise has a standard deviation of 1, so the mean of 40 labels would be off by 0.16.
    assert max((run.predict(stays(200, 20))["prediction"] - before).abs().mean() for run in runs) < 0.05


def test_one_wild_label_among_few_moves_little():
    rows = stays(30, 1)
    rows.loc[3, "stay"] += 200
    new = stays(200, 2)
    assert (adapted("numbers", rows).predict(new)["prediction"] - 2 * new["dose"]).abs().mean() < 0.2


def test_a_bend_is_learned_from_the_labels():
    def rule(rows):
        return 3 * np.abs(rows["dose"])

    assert adapted("numbers", stays(300, 1, rule=rule)).evaluate(stays(1000, 2, rule=rule))["score"] < 1.4


def test_each_new_domain_gets_its_own_offset_in_predict_and_in_onnx(said):
    def rule(rows):
        return rows["site"].map({"D": 3, "E": -3, "F": 0})

    stays(120, 1, "DE", rule).to_csv("labelled.csv", index=False)
    assert "Keep the column 'site'" in said("adapt numbers labelled.csv --log_dir new")
    run, new = shiftzoo.load_run("new"), stays(300, 2, "DEF", rule)
    errors = run.predict(new)["prediction"] - 2 * new["dose"]
    assert errors.groupby(new["site"]).mean().tolist() == pytest.approx([3, -3, 0], abs=0.5)
    with pytest.warns(shiftzoo.core.errors.ShiftzooWarning, match="these rows do not say theirs"):
        assert (run.predict(new.drop(columns="site"))["prediction"] - 2 * new["dose"]).abs().mean() < 0.5
    with pytest.raises(shiftzoo.UserError, match="--coverage would not hold"):
        run.predict(new.drop(columns="site"), coverage=0.9)
    with pytest.warns(shiftzoo.core.errors.ShiftzooWarning, match="Most rows have a 'site' that the labels lacked"):
        run.predict(new.assign(site="G"), coverage=0.9)
    run.export("model.onnx")
    feed = {name: new[name].to_numpy(object if name in ("ward", "site") else float) for name in new.columns[:-1]}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, feed)
    np.testing.assert_allclose(exported, run.predict(new)["prediction"], atol=1e-5)


def shops(n, seed, factor=1.0):
    """The `usual` sales run from 10 to 10,000, with a tenth as noise. The `factor` is greater in the rain."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"size": rng.uniform(1, 4, n), "rain": rng.uniform(-1, 1, n)})
    usual = 10 ** rows["size"] * factor ** (1 + rows["rain"] / 2)
    return rows.assign(sales=usual * rng.normal(1, 0.1, n)), usual


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_amounts_of_all_sizes_are_adjusted_by_factors_so_that_small_ones_are_not_swamped(metric):
    past, labelled, (new, usual) = shops(1000, 0)[0], shops(200, 1, 1.5)[0], shops(300, 2, 1.5)
    past, labelled, new = (own.assign(guess=10 ** own["size"]) for own in (past, labelled, new))
    labelled.loc[labelled["size"].nsmallest(8).index, "guess"] = -1  # as a linear model might give
    run = shiftzoo.adapt(past, labelled, target="sales", prediction="guess", metric=metric, log_dir="shops", quiet=True)
    assert np.abs(run.predict(new)["prediction"] / usual - 1).max() < 0.25
    bounds = run.predict(new, coverage=0.9)
    assert 0.85 < new["sales"].between(bounds["lower"], bounds["upper"]).mean() < 0.97


def test_a_gain_on_every_row_is_clear_though_one_row_is_far_the_largest():
    past, (labelled, _) = shops(1000, 0)[0], shops(24, 1)
    past, labelled = (own.assign(guess=10 ** own["size"]) for own in (past, labelled.assign(size=labelled["size"] / 2)))
    labelled.loc[0, ["size", "guess"]] = 4, 10_000
    labelled["sales"] = 2 * labelled["guess"]
    run = shiftzoo.adapt(past, labelled, target="sales", prediction="guess", log_dir="shops", quiet=True)
    (gain,) = run.summary["found"]["gains"]
    assert 0 < gain["low"] < gain["gain"] / 10


def test_onnx_gives_an_amount_that_was_adjusted_by_factors():
    run = shiftzoo.fit(shops(600, 0)[0], target="sales", models=["boosting"], n_workers=0, log_dir="fit", quiet=True)
    run, (new, usual) = run.adapt(shops(200, 1, 1.5)[0], log_dir="shops", quiet=True), shops(100, 2, 1.5)
    run.export("model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {k: new[k].to_numpy() for k in ("size", "rain")})
    np.testing.assert_allclose(exported, run.predict(new)["prediction"], rtol=1e-3)
    assert np.median(np.abs(exported / usual - 1)) < 0.1


@pytest.mark.parametrize("name", [None, "site"])
def test_a_model_of_arrays_and_its_export_take_the_domain_beside_them(name):
    rng = np.random.default_rng(0)
    x, sites = rng.normal(size=(700, 3)).astype(np.float32), rng.choice(np.array(["D", "E"], object), 700)
    y, offsets = x[:, 0] + 0.1 * rng.normal(size=700), np.where(sites == "D", 3, -3)
    run = shiftzoo.train(x[:500], y[:500], model="ridge", log_dir="arrays", quiet=True)
    run = run.adapt(x[500:600], (y + offsets)[500:600], groups=sites[500:600], domain=name, log_dir="new", quiet=True)
    run.export("model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(
        None, {"inputs": x[600:], name or "domain": sites[600:]}
    )
    np.testing.assert_allclose(exported, run.predict(x[600:], groups=sites[600:])["prediction"], atol=1e-5)
    np.testing.assert_allclose(exported, (x[:, 0] + offsets)[600:], atol=0.3)


def test_one_far_domain_among_three_is_followed_and_alike_domains_need_no_column():
    def rule(rows):
        return 8 * (rows["site"] == "F")

    new = stays(300, 2, "F")
    errors = adapted("numbers", stays(100, 1, "DEF", rule)).predict(new)["prediction"] - 2 * new["dose"]
    assert errors.mean() == pytest.approx(8, abs=0.6)
    assert adapted("numbers", stays(100, 1, "DEF")).summary["found"]["domain"] is None


def test_a_shift_in_the_tail_of_a_cost_moves_its_mean():
    def costs(n, seed, factor):
        rng = np.random.default_rng(seed)
        return clinic(n, seed).drop(columns="ill").assign(bill=factor * (rng.random(n) < 0.2) * rng.gamma(2, 500, n))

    shiftzoo.train(costs(3000, 0, 1), target="bill", drop=["site"], model="ridge", log_dir="bills", quiet=True)
    predicted = adapted("bills", costs(300, 1, 3)).predict(costs(500, 2, 3))["prediction"]
    assert predicted.mean() == pytest.approx(600, rel=0.25)


def test_rows_of_no_weight_add_no_evidence():
    shiftzoo.train(stays(900, 0).assign(w=1), target="stay", weight="w", model="ridge", log_dir="weighed", quiet=True)
    rows = stays(600, 1).assign(w=1 * (np.arange(600) < 60))
    assert adapted("weighed", rows).summary["found"]["chance"] < 0.2


def test_a_model_of_the_median_is_not_moved_to_the_mean():
    def costs(n, seed):
        return clinic(n, seed).drop(columns="ill").assign(bill=np.random.default_rng(seed + 9).lognormal(0, 1, n))

    shiftzoo.train(costs(3000, 0), target="bill", model="constant", loss_function="mae", log_dir="median", quiet=True)
    assert adapted("median", costs(500, 1)).predict(costs(50, 2))["prediction"].mean() == pytest.approx(1, abs=0.1)


def test_a_run_that_is_judged_by_mae_moves_to_the_new_median():
    def costs(n, seed, level):
        rows = clinic(n, seed, "AB").drop(columns="ill")
        return rows.assign(bill=level + np.random.default_rng(seed).lognormal(5, 1.2, n))

    shiftzoo.fit(
        costs(600, 0, 0), target="bill", domain="site", metric="mae", models=["ridge"], n_workers=0, quiet=True
    )
    run, new = adapted("model", costs(300, 1, 200)), costs(2000, 2, 200)
    assert run.predict(new)["prediction"].median() == pytest.approx(200 + np.exp(5), rel=0.12)  # the mean is 505
    (gain,) = run.summary["found"]["gains"]
    assert (gain["metric"], gain["low"] > 0) == ("MAE", True)


def test_labels_of_one_class_are_evidence_of_a_low_rate(said):
    clinic(25, 1).assign(ill="no").to_csv("labelled.csv", index=False)
    assert "25 labels show a shift" in said("adapt blend labelled.csv --log_dir new")
    assert 0 < shiftzoo.load_run("new").predict(clinic(500, 2))["prob_yes"].mean() < 0.15


def test_a_class_that_few_labels_happen_to_lack_is_kept():
    def kinds(n, seed):
        rng = np.random.default_rng(seed)
        kind = rng.choice(4, n, p=[0.4, 0.3, 0.24, 0.06])
        x = 2.2 * np.eye(4)[kind] + rng.normal(size=(n, 4))
        return pd.DataFrame(x).add_prefix("x").assign(kind=np.array(list("abcd"))[kind], site=np.arange(n) % 3)

    settings = {"target": "kind", "domain": "site", "metric": "f1", "models": ["ridge"], "n_workers": 0, "quiet": True}
    old = shiftzoo.fit(kinds(1500, 0), **settings)
    run, rare = adapted("model", kinds(70, 1).query("kind != 'd'")[:50]), kinds(5000, 2).query("kind == 'd'")
    before, after = ((own.predict(rare)["prediction"] == "d").mean() for own in (old, run))
    assert after > before - 0.1 > 0.5


def test_an_adapted_run_stores_no_labelled_rows_inputs():
    rows = stays(40, 1, rule=lambda it: 5).assign(age=lambda it: it["age"] + 0.0123)
    run = adapted("numbers", rows)
    inputs = matrix_of(run._predictor.encoder.encode(frame_table(rows, run._predictor.config)), "dense")
    stored = np.concatenate([array.ravel() for array in load_file("new/best.safetensors").values()])
    assert np.isclose(stored[:, None], inputs[:, 0], rtol=1e-6, atol=0).any(0).sum() <= 1


def test_a_new_effect_of_an_input_is_fitted_on_the_residuals():
    def rule(rows):
        return 5 + (rows["age"] - 50) / 5

    run, new = adapted("numbers", stays(200, 1, rule=rule)), stays(500, 2, rule=rule)
    assert run.summary["found"]["moves"]["inputs"] > 0.5
    assert np.abs(run.predict(new)["prediction"] - 2 * new["dose"] - rule(new)).mean() < 0.3


def test_what_the_source_shows_and_a_linear_model_missed_is_added():
    def rule(rows):
        return 3 * np.abs(rows["dose"])

    source = stays(1000, 0, "AB", rule)
    shiftzoo.train(source, target="stay", domain="site", model="ridge", log_dir="bent", quiet=True)
    run = adapted("bent", stays(60, 1, rule=lambda it: rule(it) + 10), source=source)
    assert run.summary["found"]["moves"]["members"] > 0.3
    found = run.evaluate(stays(1000, 2, rule=lambda it: rule(it) + 10))
    assert found["score"] < 1.55  # recalibrating leaves the root of 1 + 9 (1 - 2 / pi), which is 2.07
    assert abs(found["residuals"]["mean"]) < 0.5


def test_the_blend_moves_toward_the_member_that_is_right_here():
    """Boosting has learned a bend that the new site lacks, and the linear model could not."""
    even_blend(stays(800, 0, "AB", lambda it: 8 * np.abs(it["dose"])), target="stay", log_dir="both")
    found = adapted("both", stays(200, 1)).summary["found"]
    assert found["gains"][0]["after"] < 1.15
    assert found["moves"]["members"] > 3 * found["moves"]["bends"]


def test_no_label_has_a_say_in_its_own_held_out_prediction():
    """That is why coverage stays valid although the same labels chose the adaptation."""
    rows = stays(50, 1, rule=lambda it: 0.4)
    before = adapted("numbers", rows).predictions("val")["prediction"]
    rows.loc[7, "stay"] += 30
    after = adapted("numbers", rows).predictions("val")["prediction"]
    assert (before == after).sum() < 45
    assert before[7] == after[7]


def test_coverage_holds_after_adapting_to_a_shift():
    covered, new = [], stays(500, 99, "C", lambda it: 6)
    for seed in range(8):
        bounds = adapted("numbers", stays(30, seed + 1, "C", lambda it: 6)).predict(new, coverage=0.8)
        covered.append(new["stay"].between(bounds["lower"], bounds["upper"]).mean())
    assert 0.77 < np.mean(covered) < 0.88
    before = shiftzoo.load_run("numbers").predict(new, coverage=0.8)
    assert new["stay"].between(before["lower"], before["upper"]).mean() < 0.4
    assert "30 labels of the new domain" in bounds.attrs["coverage"]


def test_without_new_labels_the_worst_source_domain_calibrates(said):
    stays(40, 1, "ACD").to_csv("new.csv", index=False)
    printed = said("predict numbers new.csv --coverage 0.9")
    assert "worst source domain, [site = C]" in printed
    assert "no guarantee" in printed
    val = shiftzoo.load_run("numbers").predictions("val")
    assert list(pd.read_csv("predictions.csv")) == ["row_id", "prediction", "lower", "upper"]
    sides = Reference.load(RunFolder(Path("numbers")), shiftzoo.load_run("numbers")._predictor.dataset).spread.sides
    assert sides.tolist() == pytest.approx([1, 1], abs=0.15)
    residuals = val["label"] - val["prediction"]
    errors = np.maximum(-residuals / sides[0], residuals / sides[1]).groupby(val["group"].map(dict(enumerate("ABC"))))
    bounds = {site: np.sort(own)[int(np.ceil(0.9 * (len(own) + 1))) - 1] for site, own in errors}
    found = pd.read_csv("predictions.csv")
    np.testing.assert_allclose(found["prediction"] - found["lower"], sides[0] * bounds["C"])
    np.testing.assert_allclose(found["upper"] - found["prediction"], sides[1] * bounds["C"])

    assert "so all of its rows serve: D." in said(
        "predict numbers new.csv --coverage 0.9 --coverage_by site --overwrite"
    )
    found, expected = pd.read_csv("predictions.csv"), pd.read_csv("new.csv")["site"].map(bounds | {"D": bounds["C"]})
    np.testing.assert_allclose(found["upper"] - found["prediction"], sides[1] * expected)


def test_calibrating_by_class_covers_the_rare_one_too():
    run, new = adapted("run", clinic(1500, 1, offset=-4)), clinic(8000, 2, offset=-4)
    is_ill = new["ill"] == "yes"
    plain, by_class = (run.predict(new, coverage=0.9, coverage_by=it) for it in (None, "y"))
    assert np.where(is_ill, plain["in_set_yes"], plain["in_set_no"]).mean() == pytest.approx(0.9, abs=0.025)
    assert plain["in_set_yes"][is_ill].mean() < 0.6
    assert [by_class["in_set_yes"][is_ill].mean(), by_class["in_set_no"][~is_ill].mean()] == pytest.approx(
        [0.9] * 2, abs=0.05
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--coverage 90", "must lie in (0, 1)"),
        ("--coverage 0.999", "needs 999 held-out labels, and this run has 450"),
        ("--coverage_by site", "acts only with --coverage"),
        ("--coverage 0.9 --coverage_by age", "not grouped by 'age'"),
    ],
)
def test_a_coverage_that_cannot_be_given_is_refused(command, flags, words):
    assert words in command(f"predict run source.csv {flags}", 2)
    assert not Path("predictions.csv").exists()


def test_it_says_when_a_class_is_no_longer_predicted(said):
    clinic(100, 1).assign(ill=np.where(np.arange(100) % 10, "yes", "no")).to_csv("labelled.csv", index=False)
    assert "no longer gets any row of these classes right: 'no'" in said("adapt run labelled.csv --log_dir new")


def test_a_metric_that_needs_a_threshold_does_not_fall_with_the_probabilities():
    shiftzoo.train(
        "source.csv", target="ill", model="ridge", val_metric="balanced_accuracy", log_dir="even", quiet=True
    )
    new = clinic(5000, 2, offset=-4)
    run = adapted("even", clinic(300, 1, offset=-4))
    assert run.summary["found"]["chance"] > 0.99
    assert run.evaluate(new)["score"] > shiftzoo.load_run("even").evaluate(new)["score"]


def test_evaluate_quotes_the_score_that_adapt_expected_and_not_that_of_the_threshold_on_its_own_labels():
    shiftzoo.train(
        "source.csv", target="ill", model="ridge", val_metric="balanced_accuracy", log_dir="even", quiet=True
    )
    run = adapted("even", clinic(80, 1, offset=-2))
    expected, quoted = run.summary["found"]["gains"][0]["after"], run.evaluate(clinic(200, 2))["held_out"]["score"]
    assert quoted == pytest.approx(expected)
    stored, threshold = run.predictions("val"), run.summary["found"]["decision_weights"][0]
    assert quoted < balanced_accuracy_score(stored["label"] == "yes", stored["prob_yes"] > threshold)
    assert quoted == pytest.approx(run.summary["splits"]["val"]["balanced_acc"])
    unshifted = run.evaluate(clinic(80, 1, offset=-2).drop(columns="ill"))
    assert unshifted["held_out"]["score"] == quoted
    assert unshifted["estimate"] == pytest.approx(quoted, abs=0.01)


def test_evaluate_quotes_a_blends_score_under_the_thresholds_that_the_other_folds_chose():
    stored, run = pd.read_csv("blend/val_pred.csv"), shiftzoo.load_run("blend")
    judged = Reference.load(RunFolder(Path("blend")), run._predictor.dataset).judged_values
    quoted = run.evaluate(clinic(200, 2))["held_out"]["score"]
    odds_ratios = special.logit(judged[:, 1]) - special.logit(stored["prob_yes"])
    assert odds_ratios.round(4).nunique() <= 2  # a threshold for each fold
    assert quoted == pytest.approx(f1_score(stored["label"] == "yes", judged.argmax(1)))
    assert quoted < f1_score(stored["label"] == "yes", stored["prob_yes"] > run.summary["found"]["decision_weights"][0])
    assert quoted == pytest.approx(f1_score(stored["label"] == "yes", stored["prediction"] == "yes"))


def test_calibrating_by_bands_of_a_number():
    rows = stays(900, 0).assign(stay=lambda it: it["stay"] + 9 * (it["age"] > 50) * np.sin(np.arange(900)))
    settings = {"domain": "age", "domain_bands": 2, "model": "ridge", "val_share": 0.4, "quiet": True}
    run = shiftzoo.train(rows, target="stay", log_dir="bands", **settings)
    found = run.predict(rows[:2].assign(age=[30, 70]), coverage=0.9, coverage_by="age")
    young, old = found["upper"] - found["lower"]
    assert young < 6 < 12 < old


def test_few_labels_do_not_blind_the_adapted_run_to_drift():
    new = clinic(500, 2).assign(
        cost=lambda it: 100 * it["cost"], ward=lambda it: it["ward"].mask(np.arange(500) % 5 == 0, "attic")
    )
    assert set(adapted("run", clinic(20, 1)).evaluate(new)["drifted"]) == {"cost", "ward"}


def test_a_tuned_threshold_is_tuned_again():
    run, new = adapted("blend", clinic(500, 1, offset=-4)), clinic(500, 2, offset=-4)
    threshold, found = run.summary["found"]["decision_weights"][0], run.predict(new)
    assert threshold != read_json("blend/summary.json")["found"]["decision_weights"][0]
    assert ((found["prob_yes"] > threshold) == (found["prediction"] == "yes")).all()
    assert run.summary["found"]["gains"][0]["metric"] == "F1"


@pytest.mark.parametrize("source", [None, "source.csv"])
def test_onnx_gives_the_adapted_predictions(source):
    run, new = adapted("blend", clinic(60, 1, offset=2), source=source), clinic(50, 2)
    run.export("model.onnx")
    columns = {it: new[it].to_numpy(object if it == "ward" else float) for it in ("age", "dose", "cost", "ward")}
    probabilities, _ = onnxruntime.InferenceSession("model.onnx").run(None, columns)
    np.testing.assert_allclose(probabilities[:, 1], run.predict(new)["prob_yes"], atol=1e-6)


def test_an_adapted_run_judges_by_its_new_domain_and_can_adapt_again(command):
    def weaker(n, seed):
        return clinic(n, seed, offset=-2).assign(dose=lambda it: it["dose"] - 4 / 3)  # so its offset is 2

    first = adapted("run", pd.concat([weaker(5, 9).drop(columns="ill"), weaker(100, 1)]))
    assert first.predictions("val")["row_id"].tolist() == list(range(5, 105))
    assert (
        shiftzoo.load_run("run").evaluate(weaker(200, 2))["drifted"],
        first.evaluate(weaker(200, 2))["drifted"],
    ) == (
        ["dose"],
        [],
    )
    with pytest.raises(shiftzoo.UserError, match="100 of the 150 labelled rows"):
        adapted("new", pd.concat([weaker(100, 1), weaker(50, 3)]), "second")
    new = clinic(2000, 5, offset=-2)
    assert (
        adapted("new", clinic(300, 4, offset=-2), "second").evaluate(new)["score"] > first.evaluate(new)["score"] + 0.1
    )
    assert "made by `shiftzoo adapt`" in command("train --log_dir new --resume", 2)
    assert "adapted beyond" in command("export new --format safetensors", 2)


def test_without_labels_it_adapts_only_by_name_and_says_what_that_leaves_unknown(said):
    rows = clinic(6000, 1)
    rare = rows[(rows["ill"] == "no") | (np.arange(6000) % 4 == 0)]  # a shift of the labels, to a fifth
    rare.drop(columns="ill").to_csv("rare.csv", index=False)
    assert "nothing shows that this helps" in said("adapt run rare.csv --algorithm em --log_dir new")
    old, new = shiftzoo.load_run("run"), shiftzoo.load_run("new")
    assert new.config["adapted"]["algorithm"] == "LabelShiftEM"
    assert new.predict(rare)["prob_yes"].mean() == pytest.approx(0.2, abs=0.04)
    assert new.evaluate(rare)["score"] > old.evaluate(rare)["score"] + 0.02
    assert new.evaluate("rare.csv")["estimate"] is None
    assert new.predict(rare, coverage=0.9)["in_set_yes"].equals(old.predict(rare, coverage=0.9)["in_set_yes"])
    assert "cannot be exported" in said("export new --format onnx", 2)
    assert "not a method that adapts" in said("adapt run rare.csv --algorithm IRM --log_dir other", 2)


BAD = {
    "needs 20 labelled rows, and these have 19": lambda it: it.assign(ill=it["ill"].mask(np.arange(60) >= 19)),
    "line 2: 'maybe' is not one of the model's classes": lambda it: it.assign(ill=["maybe", *it["ill"][1:]]),
    "needs the columns age, dose": lambda it: it.drop(columns=["age", "dose"]),
    "no labels in ill": lambda it: it.drop(columns="ill"),
    "1 of the 61 labelled rows are ones that the model learned from, so they would flatter it: line 62": lambda it: (
        pd.concat([it, pd.read_csv("source.csv")[:1]])
    ),
    "up to 70 labelled rows": lambda it: clinic(71, 1),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_labels_get_one_message_and_no_run(command, monkeypatch, words):
    monkeypatch.setattr(driver, "MOST_LABELS", 70)
    BAD[words](clinic(60, 1)).to_csv("labelled.csv", index=False)
    (message,) = command("adapt blend labelled.csv --log_dir new", 2).splitlines()
    assert words in message
    assert not Path("new").exists()


def test_rows_that_equal_training_rows_by_chance_are_not_refused():
    def rows(n, seed, share):
        return pd.DataFrame(np.random.default_rng(seed).random((n, 8)) < share).add_prefix("x")

    shiftzoo.train(
        source := rows(1000, 0, 0.15), target="x7", model="ridge", test_share=0, log_dir="coarse", quiet=True
    )
    assert len(rows(100, 1, 0.5).merge(source.drop_duplicates())) > 30
    assert adapted("coarse", rows(100, 1, 0.5)).summary["status"] == "completed"


def test_no_run_and_no_file_of_the_users_is_replaced(command, monkeypatch):
    clinic(30, 1).to_csv("labelled.csv", index=False)
    Path("mine").mkdir()
    Path("mine/summary.json").write_text("mine")
    before = contents(".")
    assert "stays as it is" in command("adapt run labelled.csv --log_dir run --overwrite", 2)
    assert "already holds a run" in command("adapt run labelled.csv --log_dir numbers", 2)
    assert "did not write" in command("adapt run labelled.csv --log_dir mine --overwrite", 2)
    assert "needs --algorithm" in command("adapt run labelled.csv --log_dir new --hparams lr=1", 2)
    assert contents(".") == before

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Reference, "save", full_disk)
    assert "cannot write" in command("adapt run labelled.csv --log_dir new", 1)
    assert [path.name for path in Path("new").iterdir() if path.name != ".lock"] == []


def test_a_run_of_the_first_format_adapts_and_says_what_it_cannot_check(said):
    shutil.copytree(ROOT / "tests/stored_runs/format_1", "old")
    clinic(100, 1, offset=3).assign(ward="east").to_csv("labelled.csv", index=False)
    assert "cannot tell whether it was trained on" in said("adapt old/run labelled.csv --log_dir new")
    assert shiftzoo.load_run("new").summary["found"]["gains"][-1]["low"] > 0
    clinic(30, 2).to_csv("more.csv", index=False)
    assert "cannot tell whether it was trained on" in said("adapt new more.csv --log_dir newer")
    assert "learned from" in said("adapt old/run old/patients.csv --source old/patients.csv --log_dir other", 2)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_a_likelihoods_mean_is_adapted(loss):
    def counts(n, seed, factor):
        rows = clinic(n, seed)
        return rows.assign(visits=np.random.default_rng(seed).poisson(factor * np.exp(1 + rows["dose"] / 2)))

    settings = {"target": "visits", "task": "regression", "loss_function": loss, "n_epochs": 8, "quiet": True}
    shiftzoo.train(counts(500, 0, 1), log_dir="counts", **settings)
    new = counts(1000, 2, 3)
    found = adapted("counts", counts(100, 1, 3)).predict(new, coverage=0.9)
    assert found["prediction"].mean() == pytest.approx(new["visits"].mean(), rel=0.12)
    assert new["visits"].between(found["lower"], found["upper"]).mean() == pytest.approx(0.9, abs=0.07)
    assert found["lower"].min() == 0 if loss == "poisson" else "std" in found


def test_each_of_several_labels_gets_its_own_offset():
    def rows(n, seed, offset):
        return clinic(n, seed, offset=offset).assign(
            old=lambda it: (it["age"] > 50).astype(float).mask(np.arange(n) % 4 == 0)
        )

    shiftzoo.train(rows(500, 0, 0), labels=["ill", "old"], n_epochs=8, lr=0.01, log_dir="labels", quiet=True)
    new = rows(1000, 2, 3)
    found = adapted("labels", rows(200, 1, 3)).predict(new, coverage=0.9)
    assert [found["prob_ill"].mean(), found["prob_old"].mean()] == pytest.approx(
        [(new["ill"] == "yes").mean(), 0.5], abs=0.06
    )
    is_covered = (found["in_set_ill"] >= (new["ill"] == "yes")) & ~(found["in_set_old"] < new["old"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.06)


def test_images_adapt_from_their_folders(train):
    write_images(per_class=20)
    train("--dataset pictures --test_domains night --model cnn --target_resolution 8 --n_epochs 5", "cnn")
    for name, other in (("red", "green"), ("green", "red")):
        shutil.copytree(f"pictures/night/{name}", f"swapped/{other}")
    assert shiftzoo.load_run("cnn").evaluate("swapped")["score"] < 0.1
    assert adapted("cnn", "swapped").evaluate("swapped")["score"] > 0.9
    with pytest.raises(shiftzoo.UserError, match="learned from"):
        adapted("cnn", "pictures/day")


@pytest.mark.parametrize(("gain", "is_advised"), [(1, True), (-1, False)])
def test_a_run_that_lost_on_its_own_folds_is_not_called_the_better_bet(gain, is_advised):
    rmse = {"metric": "RMSE", "title": "RMSE", "before": 10, "after": 10 - gain, "gain": gain, "low": -3, "high": 3}
    found = {"n_labels": 50, "n_rows": 50, "chance": 1, "moves": {}, "gains": [rmse]}
    text = adaptation_text(found | {"level": None, "decision_weights": None, "lost_classes": []})
    assert ("the better bet" in text, "Before you switch" in text) == (is_advised, not is_advised)
