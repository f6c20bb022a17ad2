"""How often the alarms of `evaluate` are wrong on real tables, beside NannyML's on the same rows.

    python benchmarks/alarms.py FOLDER [--peers_python PATH] [--model fit] [--domains 8] [--tasks heart]

FOLDER is as for `real_shifts.py`, and only its sources are read. Each of a task's largest source domains is held out in
turn, and so is healthy. scikit-learn's boosting is fitted to the other domains. Its past predictions are for those,
from four folds of whole domains. With `--model fit`, the model and those predictions are those of `shiftzoo fit`.

Cases:
    healthy: The domain's rows, with their labels: 200 of them, or all if there are fewer
    healthy, all rows: The same with every row, for a domain of over 200
    shuffled: The 200 rows with their labels shuffled
    empty, unit, renamed: The 200 rows without labels, and with the main input emptied, multiplied by 1,000 (categories
        are spelt anew), or under another name. The model predicts from the broken input.

The main input is the one whose shuffling moves the predictions most. The last four cases need 200 rows, and a model
with signal in the domain: an AUROC of 0.65, or for numbers a correlation of 0.3. Either alarm counts, as does a refusal
that names the column. `nannyml_alarms.py` says how NannyML is run.
"""

import argparse
import json
import pickle
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from deployment import print_header
from real_shifts import numbers_or_categories, print_row
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import shiftzoo

N_ROWS, LEAST_ROWS = 200, 20
HEALTHY, FAULTY = ["healthy", "healthy, all rows"], ["shuffled", "empty", "unit", "renamed"]
Model = Callable[[pd.DataFrame], pd.DataFrame]
"""From rows to their columns of predictions."""


def boosting(source: pd.DataFrame, kind: str, classes: list[str]) -> Model:
    inputs = [name for name in source if name not in ("target", "domain") and source[name].nunique() > 1]
    estimator = HistGradientBoostingClassifier if kind == "classification" else HistGradientBoostingRegressor
    fitted = estimator(max_iter=60, random_state=0).fit(source[inputs], source["target"])

    def predicted(rows: pd.DataFrame) -> pd.DataFrame:
        if kind == "regression":
            return pd.DataFrame({"prediction": fitted.predict(rows[inputs])}, rows.index)
        found = pd.DataFrame(fitted.predict_proba(rows[inputs]), rows.index, fitted.classes_)
        return found.reindex(columns=classes, fill_value=0.0).add_prefix("prob_")

    return predicted


def past_of_boosting(source: pd.DataFrame, kind: str, classes: list[str]) -> tuple[Model, pd.DataFrame, None]:
    folds = GroupKFold(min(4, source["domain"].nunique())).split(source, groups=source["domain"])
    held_out = pd.concat(boosting(source.iloc[rest], kind, classes)(source.iloc[own]) for rest, own in folds)
    return boosting(source, kind, classes), source.join(held_out), None


def past_of_fit(source: pd.DataFrame, kind: str, folder: Path) -> tuple[Model, pd.DataFrame, shiftzoo.Run]:
    run = shiftzoo.fit(source, target="target", domain="domain", task=kind, log_dir=folder, quiet=True)
    wanted = "^prob_" if kind == "classification" else "^prediction$"
    held_out = run.predictions("val").set_index("row_id").filter(regex=wanted)
    past = source.reset_index(drop=True).join(held_out, how="inner")
    return lambda rows: run.predict(rows, force=True).filter(regex=wanted), past, run


def has_signal(predictions: pd.DataFrame, target: pd.Series) -> bool:
    if "prediction" in predictions:
        return predictions["prediction"].corr(target) >= 0.3
    present = target.unique()
    return len(present) > 1 and np.mean([roc_auc_score(target == y, predictions[f"prob_{y}"]) for y in present]) >= 0.65


def main_input(model: Model, source: pd.DataFrame) -> str:
    rows = source.sample(min(500, len(source)), random_state=0)
    usual = model(rows)

    def move(name: str) -> float:
        return ((model(rows.assign(**{name: rows[name].iloc[::-1].array})) - usual) ** 2).to_numpy().sum()

    return max(source.columns.drop(["target", "domain"]), key=move)


def cases_of(model: Model, source: pd.DataFrame, domain: pd.DataFrame) -> tuple[str, dict[str, pd.DataFrame]]:
    """The main input, and the new rows of each case with their predictions."""
    rows, main = domain.sample(min(N_ROWS, len(domain)), random_state=0), main_input(model, source)
    cases = {"healthy": rows} | ({"healthy, all rows": domain} if len(domain) > N_ROWS else {})
    if len(rows) == N_ROWS and has_signal(model(domain), domain["target"]):
        values, unlabelled = rows[main], rows.drop(columns="target")
        cases["shuffled"] = rows.assign(target=rows["target"].sample(frac=1, random_state=len(domain)).array)
        cases["empty"] = cases["renamed"] = unlabelled.assign(**{main: values.mask(values.notna())})
        is_category = values.dtype == "category"
        other = values.cat.rename_categories(lambda name: f"{name} (new)") if is_category else 1000 * values
        cases["unit"] = unlabelled.assign(**{main: other})
    cases = {name: own.join(model(own)) for name, own in cases.items()}
    if "renamed" in cases:
        cases["renamed"] = cases["renamed"].drop(columns=main).assign(**{f"{main} 2": rows[main]})
    return main, cases


def trials(args: argparse.Namespace) -> Iterator[dict]:
    """One for each held-out domain."""
    for name, kind in json.loads((args.folder / "tasks.json").read_text()).items():
        if args.tasks and name not in args.tasks:
            continue
        table = pd.read_csv(args.folder / name / "source.csv", dtype=str)
        inputs = pd.concat({"source": table.drop(columns=["target", "domain"])}).apply(numbers_or_categories)
        target = table["target"].astype(float if kind == "regression" else str)
        table, sizes = (
            inputs.loc["source"].assign(target=target, domain=table["domain"]),
            table["domain"].value_counts(),
        )
        for domain in sizes[sizes >= LEAST_ROWS].index[: args.domains]:
            source = table[table["domain"] != domain]
            with tempfile.TemporaryDirectory() as folder:
                model, past, run = (
                    past_of_fit(source, kind, Path(folder))
                    if args.model == "fit"
                    else past_of_boosting(source, kind, sorted(target.unique()))
                )
                main, cases = cases_of(model, source, table[table["domain"] == domain])
                yield {"task": name, "domain": domain, "past": past, "main": main, "cases": cases, "run": run}


def is_alarmed(trial: dict, new: pd.DataFrame) -> bool:
    past, run = trial["past"], trial["run"]
    if run is None:
        columns = list(past.filter(regex="^prob_|^prediction$"))
        return bool(shiftzoo.evaluate(past, new, target="target", prediction=columns, domain="domain")["alarms"])
    try:
        return bool(run.evaluate(new)["alarms"])
    except shiftzoo.UserError as error:
        if f"needs the columns {trial['main']}" not in str(error):
            raise
        return True


def nannymls(python: str, every: list[dict]) -> list[dict]:
    """For each trial and way to run it, whether NannyML raises an alert in each case."""
    plain = [
        {"past": own["past"].to_dict("list"), "cases": {name: it.to_dict("list") for name, it in own["cases"].items()}}
        for own in every
    ]
    script = Path(__file__).with_name("nannyml_alarms.py")
    return json.loads(
        subprocess.run([python, script], input=pickle.dumps(plain), stdout=subprocess.PIPE, check=True).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--model", choices=["boosting", "fit"], default="boosting")
    parser.add_argument("--domains", type=int, default=8, help="how many to hold out of each task")
    parser.add_argument("--peers_python", help="a Python that has NannyML")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    every, results = [], []
    for trial in trials(args):
        every.append(trial)
        for case, new in trial["cases"].items():
            results.append(["shiftzoo", trial["task"], case, is_alarmed(trial, new)])
    for trial, systems in zip(every, nannymls(args.peers_python, every) if args.peers_python else [], strict=False):
        results += [[name, trial["task"], *pair] for name, own in systems.items() for pair in own.items()]

    table = pd.DataFrame(results, columns=["system", "task", "case", "alarm"])
    table["wrong"] = table["alarm"] == table["case"].isin(HEALTHY)
    for by, rows in (("task", table[table["system"] == "shiftzoo"]), ("system", table)):
        print_header(f"Mistakes by {by}", *HEALTHY, *FAULTY, "All")
        for name, own in rows.groupby(by, sort=False):
            each = [*(own[own["case"] == case] for case in [*HEALTHY, *FAULTY]), own]
            print_row(name, *(f"{some['wrong'].sum()} of {len(some)}" for some in each))
        print()


if __name__ == "__main__":
    main()
