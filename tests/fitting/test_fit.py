"""`shiftzoo fit`: its model, its estimate, its budget and its folder."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import shiftzoo
from helpers import (
    assert_same_predictions,
    clinic,
    patient_rows,
    read_json,
    read_rows,
    write_image_model,
    write_images,
    write_patients,
)
from shiftzoo.core.errors import ShiftzooWarning
from shiftzoo.core.extras import require
from shiftzoo.data.io.files import frame_table
from shiftzoo.fitting import blending
from shiftzoo.fitting.assembly import refit_jobs
from shiftzoo.fitting.blending import greedy_weights
from shiftzoo.fitting.candidates import FEATURIZERS
from shiftzoo.learners.base import Learner
from shiftzoo.learners.boosting import Boosting
from shiftzoo.predictors.base import restore
from shiftzoo.study.design import Design, Job
from shiftzoo.study.outcomes import results_of

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DATA = "--dataset patients.csv --target ill --domain site"
FIT, LINEAR = f"fit {DATA} --n_workers 0", "--models ridge"
MODEL_FILES = ("best.safetensors", "schema.safetensors")


@pytest.fixture(autouse=True)
def frame(patients):
    return pd.read_csv("patients.csv")


def found(folder="model"):
    return read_json(f"{folder}/summary.json")["found"]


def stored(folder="model"):
    return [Path(folder, name).read_bytes() for name in MODEL_FILES]


def fit(frame, **settings):
    usual = {"models": ["ridge"], "n_workers": 0, "quiet": True, "overwrite": True}
    return shiftzoo.fit(frame, **usual | settings)


def test_the_model_is_an_ordinary_run_of_members_fitted_to_all_rows(frame, command, said):
    printed = said(f"{FIT} --test_domains D --n_epochs 2")
    assert "The accuracy to expect in a new domain is" in printed
    candidates = found()["candidates"]
    assert list(candidates) == [
        "constant",
        "linear model",
        "shrunk linear model",
        "gradient boosting",
        "linear boosting",
        "extra trees",
        "tabm",
    ]
    assert sum(it["weight"] for it in candidates.values()) == pytest.approx(1)

    new, expected = frame[frame.site == "D"].drop(columns="ill"), 0
    for name, job in refit_jobs(Design.load(Path("model/study"))).items():
        member = restore(*results_of(Path("model/study"), job)["predictor"])
        assert member.schema["splits"]["train"][1].sum() == 180
        expected = expected + candidates[name]["weight"] * member.predict(frame_table(new, member.config)).values[:, 1]
    assert len([path for path in Path("model").rglob("*") if path.is_file()]) < 30
    command("train --eval_only --log_dir model")
    assert "already complete" in said(FIT)
    again, first = (read_json(f"{it}/summary.json")["splits"] for it in ("model/eval_only_best", "model"))
    assert again == {"train": first["train"], "test": first["test"]}

    shutil.rmtree("model/study")
    Path("patients.csv").unlink()
    new.to_csv("new.csv", index=False)
    command("predict model new.csv")
    assert_same_predictions("predictions.csv", "model")
    np.testing.assert_allclose(pd.read_csv("predictions.csv").prob_yes, expected, atol=1e-6)
    page = Path("model/report.html").read_bytes()
    command("report model")
    assert Path("model/report.html").read_bytes() == page
    assert found()["columns"][0]["column"] == "dose"


@pytest.mark.parametrize("target", ["ill", "age"])
def test_shuffling_the_new_domains_labels_changes_no_stored_byte(target, frame, command):
    flags = f"{FIT} --target {target} --test_domains C D --models boosting mlp --n_epochs 2 --goal worst_group"
    command(flags)
    new = frame.site > "B"
    frame.loc[new, target] = np.random.default_rng(0).permutation(frame.loc[new, target])
    frame.to_csv("patients.csv", index=False)
    command(f"{flags} --log_dir other")
    assert stored("other") == stored()
    assert found("other") == found()
    assert read_json("other/summary.json")["splits"]["test"] != read_json("model/summary.json")["splits"]["test"]


def test_workers_and_an_interruption_leave_the_same_model(frame, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    flags = {"target": "ill", "domain": "site", "models": ["boosting"], "overwrite": False}
    fit(frame, **flags, log_dir="workers", n_workers=1)
    with monkeypatch.context() as patched:
        patched.setattr(Boosting, "refit_settings", stop)
        with pytest.raises(KeyboardInterrupt):
            fit(frame, **flags)
    done = sum(len(pd.read_parquet(path)) for path in Path("model").rglob("*.parquet"))
    usual, fits = Learner.fit, []
    monkeypatch.setattr(Learner, "fit", lambda *arguments: fits.append(1) or usual(*arguments))
    fit(frame, **flags)
    assert done == 4
    assert len(fits) == len(pd.read_parquet("model/study/histories.parquet")) - done
    assert stored() == stored("workers")


def test_the_constants_estimate_is_what_the_other_domains_give(frame):
    frame["age"] += 10 * (frame.site == "B")
    run = fit(frame, target="age", domain="site", metric="mae")
    parts = []
    for site in "ABCD":
        job = Job("", "", "constant", 0, 0, "ABCD".index(site) + 1)
        (mean,) = set(results_of(Path("model/study"), job)["ood_val"])
        assert mean == pytest.approx(frame.age[frame.site != site].median(), abs=1)
        parts.append((frame.age[frame.site == site] - mean).abs().mean())
    constant = run.summary["found"]["candidates"]["constant"]
    assert [constant[key] for key in ("expected", "low", "high")] == pytest.approx(
        [np.mean(parts), min(parts), max(parts)]
    )
    held_out = run.predictions("val").assign(site=frame.site, error=lambda it: (it.label - it.prediction).abs())
    assert run.summary["found"]["blend"]["parts"] == pytest.approx(held_out.groupby("site").error.mean().tolist())


def test_a_fold_is_scored_under_weights_from_the_other_folds(frame):
    """Its weights come from the other folds, so the blend that would suit this one alone is not used for it."""
    frame["age"] = np.where(frame.site == "A", -3, 3) * frame.dose
    run = fit(frame, target="age", domain="site")
    of_a = {name: it["parts"][0] for name, it in run.summary["found"]["candidates"].items()}
    assert of_a["constant"] < 0.6 * of_a["linear model"]
    assert run.summary["found"]["blend"]["parts"][0] > 1.4 * of_a["constant"]


def test_the_blend_is_shrunk_toward_what_its_hardest_fold_asks(frame):
    """Site A has a quarter of the slope. At the weight w, A errs by 4w - 1 and the others by 1 - 0.75w.

    The sum of the four errors' sixth powers is least at 0.405. That of their squares would be at 0.353.
    """
    frame = pd.concat([frame] * 20, ignore_index=True)
    frame["dose"] -= frame.groupby("site").dose.transform("mean")
    frame["age"] = np.where(frame.site == "A", 0.25, 1) * frame.dose
    run = fit(frame, target="age", domain="site", drop=["ill", "ward"])
    assert run.summary["found"]["candidates"]["linear model"]["weight"] == pytest.approx(0.405, abs=0.03)
    assert "the constant, since the models did little better in [A]" in Path("model/report.html").read_text()
    run = fit(frame, target="age", domain="site", drop=["ill", "ward"], folds_of="rows")
    assert run.summary["found"]["candidates"]["linear model"]["weight"] > 0.9


def test_a_site_where_no_model_helps_has_no_veto():
    """At site A the label is noise. Whatever weight the model gets there does harm."""
    rows = clinic(4000, 0, "ABCD")
    rows.loc[rows.site == "A", "ill"] = np.random.default_rng(0).permutation(rows.ill[rows.site == "A"])
    run = fit(rows, target="ill", domain="site")
    assert run.summary["found"]["candidates"]["linear model"]["weight"] >= 0.3
    new = clinic(1000, 1)
    assert metrics.roc_auc_score(new.ill, run.predict(new).prob_yes) > 0.9


def bills(n, seed):
    rows, rng = clinic(n, seed, "ABC").drop(columns="ill"), np.random.default_rng(seed)
    rates = np.exp(rows.dose)
    return rows.assign(bill=100 * rates**0.5 * rng.lognormal(0, 1.2, n), claims=rng.poisson(rates), rate=rates)


def exported(run, rows):
    run.export("model.onnx", overwrite=True)
    feed = {name: rows[name].to_numpy(object if name == "ward" else float) for name in ("age", "dose", "cost", "ward")}
    return require("onnxruntime", "onnx", "This test").InferenceSession("model.onnx").run(None, feed)[0]


def test_for_mae_every_model_fits_the_median():
    settings = {"target": "bill", "domain": "site", "drop": ["claims", "rate"], "n_folds": 2}
    run, new = fit(bills(1500, 0), **settings, metric="mae", models=[], n_epochs=10), bills(3000, 1)
    for name, job in refit_jobs(Design.load(Path("model/study"))).items():
        member = restore(*results_of(Path("model/study"), job)["predictor"])
        below = (new.bill < member.predict(frame_table(new, member.config)).values).mean()
        assert 0.44 < below < 0.64, name  # 0.73 of the bills lie below their mean
    least = (new.bill - 100 * new.rate**0.5).abs().mean()
    assert run.evaluate(new)["score"] < 1.02 * least < (new.bill - new.bill.median()).abs().mean()
    with pytest.raises(shiftzoo.UserError, match="fitted to a loss that does not suit the RMSE"):
        fit(bills(1500, 0), **settings, metric="rmse", models=[], overwrite=False)


def test_for_the_poisson_deviance_every_model_gives_positive_rates(monkeypatch):
    monkeypatch.setattr(blending, "greedy_weights", lambda values, loss: np.r_[0, [1 / 6] * 6])
    settings = {"target": "claims", "task": "regression", "domain": "site", "drop": ["bill", "rate"], "n_folds": 2}
    run, new = fit(bills(1500, 0), **settings, metric="poisson_deviance", models=[], n_epochs=10), bills(3000, 1)
    rates = run.predict(new).prediction
    assert rates.min() > 0
    assert run.evaluate(new)["score"] == pytest.approx(metrics.mean_poisson_deviance(new.claims, rates))
    assert run.evaluate(new)["score"] < 1.1 * metrics.mean_poisson_deviance(new.claims, new.rate)
    held_out = run.predictions("val")
    assert held_out.prediction.mean() == pytest.approx(held_out.label.mean(), rel=0.1)
    np.testing.assert_allclose(exported(run, new), rates, rtol=1e-4)

    tripled = bills(200, 2).assign(claims=lambda it: np.random.default_rng(0).poisson(3 * it.rate))
    adapted = run.adapt(tripled.assign(site="D"), log_dir="adapted", quiet=True)
    assert adapted.predict(new).prediction.mean() == pytest.approx(3 * new.rate.mean(), rel=0.12)
    np.testing.assert_allclose(exported(adapted, new), adapted.predict(new).prediction, rtol=1e-4)


def test_a_fold_that_would_train_on_zeros_alone_is_not_held_out():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": np.repeat(list("ABC"), 100), "dose": rng.normal(size=300)})
    rows["claims"] = (rows.site == "A") * rng.poisson(np.exp(rows.dose))
    summary = fit(rows, target="claims", domain="site", task="regression", metric="poisson_deviance").summary
    assert list(summary["found"]["parts"]) == ["B", "C"]
    assert "left to train on: A" in summary["found"]["folds"]["sentence"]


def test_linear_boosting_carries_a_trend_beyond_the_training_rows():
    def rows(n, seed, spread):
        return clinic(n, seed, dose_spread=spread).assign(stay=lambda it: 2 * it.dose + 3 * (it.ward == "east"))

    settings = {"target": "stay", "drop": ["ill", "site"], "quiet": True, "overwrite": True}
    new, errors = rows(500, 1, 3), {}
    for model in ("boosting", "linear_boosting"):
        run = shiftzoo.train(rows(1000, 0, 1), model=model, **settings)
        errors[model] = (run.predict(new, force=True).prediction - new.stay).abs().mean()
    assert errors["linear_boosting"] < 0.15 < 1 < errors["boosting"]
    gappy = new.assign(dose=new.dose.mask(new.dose > 4))
    np.testing.assert_allclose(exported(run, gappy), run.predict(gappy, force=True).prediction, atol=1e-4)


def test_greedy_selection_finds_a_known_mixture():
    values = np.random.default_rng(0).normal(size=(4, 500))
    truth = 0.75 * values[0] + 0.25 * values[2]
    assert greedy_weights(values, lambda it: ((it - truth) ** 2).mean(1)).tolist() == [0.75, 0, 0.25, 0]


def test_a_threshold_is_tuned_where_the_metric_needs_one(frame):
    frame["ill"] = np.where((frame.dose + np.random.default_rng(0).normal(size=240) > 1.5), "yes", "no")
    assert fit(frame, target="ill", domain="site").summary["found"]["decision_weights"] is None
    run = fit(frame, target="ill", domain="site", metric="balanced_accuracy", overwrite=False)
    threshold, predicted = run.summary["found"]["decision_weights"][0], run.predict(frame)
    assert 0.05 < threshold < 0.35
    assert ((predicted.prob_yes > threshold) == (predicted.prediction == "yes")).all()
    score = metrics.balanced_accuracy_score(frame.ill, predicted.prediction)
    assert run.summary["splits"]["train"]["balanced_acc"] == pytest.approx(score)
    assert score > metrics.balanced_accuracy_score(frame.ill == "yes", predicted.prob_yes > 0.5) + 0.05


def test_a_domain_with_no_score_is_named_and_weights_count(frame):
    frame.loc[frame.site == "B", "ill"], frame["w"] = "no", 1 + np.arange(240) % 7
    frame["site"] = frame.site.replace("B", "<b>B")
    run = fit(frame, target="ill", domain="site", metric="auroc", weight="w")
    rows = run.predictions("val").assign(site=frame.site, w=frame.w).query("site != '<b>B'").groupby("site")
    areas = [metrics.roc_auc_score(it.label, it.prob_yes, sample_weight=it.w) for _, it in rows]
    blend = run.summary["found"]["blend"]
    assert blend["parts"] == [None, *map(pytest.approx, areas)]
    assert blend["expected"] == pytest.approx(np.mean(areas), abs=0.001)  # the sites count nearly alike
    assert "not counted, in: [&lt;b&gt;B]" in Path("model/report.html").read_text()


def test_time_and_no_domain_are_said(frame, said):
    frame.assign(day=np.arange(240) // 6).to_csv("patients.csv", index=False)
    flags = f"fit --dataset patients.csv --target ill --n_workers 0 {LINEAR}"
    assert "4 folds forward in time" in said(f"{flags} --time day")
    assert min(int(row["row_id"]) for row in read_rows("model/val_pred.csv")) == 48
    assert len(read_rows("model/train_pred.csv")) == 240
    assert next(iter(found()["parts"])) == "stretch 2, from 8"
    assert "say nothing of a shift" in said(f"{flags} --overwrite")


def test_a_learner_that_fails_is_named_and_the_rest_go_on(said, monkeypatch):
    monkeypatch.setattr(Boosting, "fit_arrays", lambda *_: 1 / 0)
    assert "gradient boosting failed, and is not in the blend. ZeroDivisionError" in said(f"{FIT} --models boosting")
    assert list(found()["candidates"]) == ["constant", "linear model"]


def test_a_time_limit_gives_the_best_so_far_and_the_same_command_goes_on(said):
    assert "Time ran out for gradient boosting" in said(f"{FIT} --models boosting --time_limit 0.001")
    assert list(found()["candidates"]) == ["constant", "linear model"]
    said(FIT)
    said(f"{FIT} --models boosting --log_dir whole")
    assert stored() == stored("whole")


def test_columns_that_differ_between_domains_are_pointed_out(frame, said):
    frame["dose"] += 3 * frame.site.map("ABCD".index)
    frame.assign(age=frame.dose + frame.age / 100).to_csv("patients.csv", index=False)
    assert "check them in a new one: dose." in said(f"{FIT} {LINEAR} --target age --drop ill")
    within = frame.dose - frame.groupby("site").dose.transform("mean")
    dose, ward = found()["columns"]
    assert dose["domain_share"] == pytest.approx(1 - (within**2).sum() / 236 / frame.dose.var(), abs=1e-6)
    assert dose["reliance"] > 0.95
    assert ward["domain_share"] < 0.05


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--metric rmse", "does not suit classification"),
        ("--metric acc_wg --goal average", "change the goal"),
        ("--metric f1 --val_metric auroc", "Keep one"),
        ("--val_domains A", "its folds choose the validation rows"),
        ("--models bosting", "Did you mean 'boosting'"),
        ("--models blend", "is made by `shiftzoo fit`"),
        ("--models boosting --algorithms IRM", "IRM needs the gradients"),
        ("--models boosting --lr 0.1", "--lr acts on none"),
        ("--model_kwargs width=3", "needs --model"),
        ("--time_limit 0", "--time_limit"),
        ("--fold 1", "Unknown flag"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(flags, words, command):
    assert words in command(f"{FIT} {flags}", status=2)
    assert not Path("model").exists()


def test_other_work_in_the_folder_is_safe(command, train):
    train(f"{DATA} --model ridge", "model")
    before = stored()
    assert "already holds a run" in command(f"{FIT} {LINEAR}", status=2)
    assert "no column" in command(f"{FIT} {LINEAR} --overwrite --drop nothing", status=2).lower()
    assert stored() == before
    command(f"{FIT} {LINEAR} --overwrite")
    assert "has other values of seed" in command(f"{FIT} --seed 1", status=2)
    write_patients("patients.csv", patient_rows(200))
    assert "or pass --overwrite" in command(FIT, status=2)
    assert "belongs to `shiftzoo fit`" in command("compare --log_dir model/study", status=2)
    mine = Path("model/study/notes.txt")
    mine.write_text("mine")
    command(f"{FIT} {LINEAR} --overwrite")
    assert (mine.read_text(), found()["n_rows"]) == ("mine", 200)


def test_the_estimators(frame):
    X = frame[["age", "dose", "ward"]]
    classifier = clone(shiftzoo.AutoShiftClassifier(metric="f1", models=["ridge"])).fit(X, frame.ill, groups=frame.site)
    assert classifier.found_["folds"]["kind"] == "domains"
    assert classifier.score(X, frame.ill) > 0.8
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict(X), classifier.predict(X))
    x = frame[["age", "dose"]].to_numpy()
    with pytest.warns(ShiftzooWarning, match="folds of random rows"):
        assert shiftzoo.AutoShiftRegressor(models=["ridge"]).fit(x, x @ [0.1, 2]).score(x, x @ [0.1, 2]) > 0.99


def test_the_estimators_take_weights_and_leave_the_rows_as_they_were():
    rng = np.random.default_rng(0)
    rows, counts = pd.DataFrame({"weight": rng.normal(size=400)}), np.arange(400) % 2
    y, sites = rows.weight * np.where(counts, 1, -1), np.arange(400) // 100
    model = shiftzoo.AutoShiftRegressor(models=["ridge"]).fit(rows, y, sites, sample_weight=1 + 8 * counts)
    assert model.predict(pd.DataFrame({"weight": [-1, 1]})) == pytest.approx([-0.8, 0.8], abs=0.1)  # (9 - 1) / 10
    assert list(rows) == ["weight"]
    model = shiftzoo.AutoShiftClassifier(models=["ridge"]).fit(rows.to_numpy(), y > 0, sites, 1 - counts)
    assert model.predict([[-1], [1]]).tolist() == [True, False]
    with pytest.raises(shiftzoo.UserError, match="one weight for each of the 400 rows"):
        model.fit(rows, y > 0, sites, sample_weight=[1, 2])


def test_a_comparison_crosses_models_with_algorithms_and_chooses_by_folds(command, no_baselines):
    small = "--test_domains D --n_trials 2 --n_seeds 1 --n_epochs 2 --n_workers 0 --selection domain_folds"
    command(f"compare {DATA} --models linear ridge --algorithms IRM ReWeight {small} --n_folds 2 --keep_runs all")
    methods = ["ERM", "ReSample", "IRM", "ReWeight", "linear model", "linear model+ReWeight"]
    assert list(read_json("study/study.json")["methods"]) == methods
    assert "linear model+IRM was left out" in Path("study/report.html").read_text()
    trials = shiftzoo.compare(log_dir="study", quiet=True, n_workers=0).trials.query("algorithm == 'linear model'")
    for trial, score in zip(trials.trial, trials.score, strict=True):
        runs = Path("study/runs").glob(f"linear-model-??????/*_fold?/trial{trial}_seed0/summary.json")
        assert score == pytest.approx(np.mean([read_json(it)["splits"]["ood_val"]["acc_avg"] for it in runs]))


def test_a_blend_of_a_users_estimators_predicts_and_one_of_ours_exports(frame):
    onnxruntime = require("onnxruntime", "onnx", "This test")

    mine = [DecisionTreeClassifier(max_depth=1), DecisionTreeClassifier(max_depth=2)]
    run = fit(frame, target="ill", domain="site", models=mine)
    assert list(run.summary["found"]["candidates"])[-2:] == ["DecisionTreeClassifier", "DecisionTreeClassifier 2"]
    assert (run.predict(frame).prediction == frame.ill).mean() > 0.8
    with pytest.raises(shiftzoo.UserError, match="another model called DecisionTreeClassifier"):
        fit(frame, target="ill", domain="site", models=mine[1], overwrite=False)

    run = fit(frame, target="ill", domain="site", models=["boosting", "extra_trees", "tabm"], metric="f1", n_epochs=3)
    run.export("blend.onnx")
    new = frame.assign(age=frame.age * 30, dose=frame.dose.mask(frame.dose > 1))
    feed = {name: new[name].to_numpy(object if name == "ward" else float) for name in ("age", "dose", "ward")}
    probabilities, classes = onnxruntime.InferenceSession("blend.onnx").run(None, feed)
    np.testing.assert_allclose(probabilities[:, 1], run.predict(new, force=True).prob_yes, atol=1e-5)
    assert classes.tolist() == run.predict(new, force=True).prediction.tolist()


def test_images_go_through_a_pretrained_models_features(command, monkeypatch):
    write_images()
    write_image_model()
    monkeypatch.setitem(FEATURIZERS, "image", "tiny_dino")
    command("fit --dataset pictures --test_domains night --models mlp --n_epochs 2 --n_workers 0")
    assert read_json("model/summary.json")["splits"]["test"]["acc_avg"] == 1
    command("predict model pictures/night")
    assert_same_predictions("predictions.csv", "model", atol=1e-5)


def test_a_tuned_threshold_is_not_drowned_in_base_rates(frame):
    """Site D has no signal and the sites differ in their base rates, which would shrink the blend to nearly nothing."""
    rng, frame = np.random.default_rng(0), pd.concat([frame] * 3, ignore_index=True)
    logits = frame.site.map({"A": -2, "B": -1, "C": 0, "D": -1}) + 1.5 * frame.dose * (frame.site != "D")
    frame["ill"] = rng.logistic(size=720) < logits
    run = fit(frame, target="ill", domain="site", metric="balanced_accuracy", goal="worst_group")
    assert run.summary["found"]["is_of_worst"]
    run = fit(frame, target="ill", domain="site", metric="f1", overwrite=False)
    assert run.summary["val_metric"] == "f1_wg"
    run = fit(frame, target="ill", domain="site", metric="balanced_accuracy", goal="average", overwrite=False)
    assert run.summary["found"]["candidates"]["constant"]["weight"] == 0
    assert run.summary["splits"]["train"]["balanced_acc"] > 0.65


def test_groups_that_span_folds_are_scored_within_each_domain(frame):
    frame.loc[(frame.site == "A") & (frame.age > 45), "ill"] = "yes"
    run = fit(frame, target="ill", domain="site", metric="auroc", goal="worst_group", report_by=["ward"])
    rows = run.predictions("val").assign(site=frame.site, ward=frame.ward).groupby(["site", "ward"])
    areas = pd.Series({key: metrics.roc_auc_score(it.label, it.prob_yes) for key, it in rows})
    assert run.summary["found"]["blend"]["expected"] == pytest.approx(areas.groupby(level=0).min().mean())
    assert run.summary["found"]["candidates"]["constant"]["expected"] == 0.5


def test_a_tiny_worst_group_is_pointed_out(frame):
    frame.loc[frame.site == "A", "ill"] = np.where(frame.dose[frame.site == "A"].rank() <= 2, "yes", "no")
    fit(frame, target="ill", domain="site", goal="worst_group")
    assert "[site = A, y = yes], has only 2 rows" in Path("model/report.html").read_text()
