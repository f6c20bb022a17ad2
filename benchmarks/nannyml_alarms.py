"""NannyML's alerts for the cases of `alarms.py`, which starts this with a Python that has it.

Install it with `pip install nannyml==0.13.1 statsmodels`: it imports statsmodels without depending on it.

The past predictions are its reference. An alert is one of univariate drift in an input or a prediction, of missing or
unseen values, or with labels of the AUROC or the RMSE. A column that the new rows lack counts as one too. It runs three
ways: with all defaults, which cut any table into 10 chunks; with chunks as large as the new rows, up to a fifth of the
past; and so again, but only with the alerts of the score and of missing or unseen values.
"""

import json
import logging
import os
import pickle
import sys
import warnings

import pandas as pd

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml


def with_decisions(rows: pd.DataFrame) -> pd.DataFrame:
    """Of two classes, NannyML wants them as 0 and 1."""
    classes = [name.removeprefix("prob_") for name in rows.filter(regex="^prob_")]
    if not classes:
        return rows
    rows = rows.assign(decided=rows.filter(regex="^prob_").idxmax(axis=1).str.removeprefix("prob_"))
    labels = rows.columns.intersection(["decided", "target"]) if len(classes) == 2 else []
    return rows.assign(**{name: (rows[name] == classes[1]).astype(int) for name in labels})


def calculators(past: pd.DataFrame, **chunks: int) -> dict:
    columns, probabilities = (
        list(past.columns.drop(["target", "domain", "decided"], errors="ignore")),
        list(past.filter(regex="^prob_")),
    )
    categories = [name for name in columns if past[name].dtype == object]
    score = {"metrics": "rmse", "y_pred": "prediction", "problem_type": "regression"}
    if probabilities:
        is_binary = len(probabilities) == 2
        score = {
            "metrics": "roc_auc",
            "y_pred": "decided",
            "y_pred_proba": probabilities[1] if is_binary else {name[5:]: name for name in probabilities},
            "problem_type": "classification_binary" if is_binary else "classification_multiclass",
        }
    found = {
        "drift": nannyml.UnivariateDriftCalculator(columns, **chunks),
        "missing": nannyml.MissingValuesCalculator(columns, **chunks),
        "score": nannyml.PerformanceCalculator(y_true="target", **score, **chunks),
    }
    if categories:
        found["unseen"] = nannyml.UnseenValuesCalculator(categories, **chunks)
    return {name: calculator.fit(past.copy()) for name, calculator in found.items()}


def alerts(past: pd.DataFrame, fitted: dict, new: pd.DataFrame) -> set[str]:
    if set(past) - set(new) - {"target"}:
        return {"missing"}
    found, new = set(), new.astype({name: object for name in new if past[name].dtype == object})
    for name, calculator in fitted.items():
        if name != "score" or "target" in new:
            calculator.result = calculator.result.filter(period="reference")  # it keeps earlier results
            table = calculator.calculate(new.copy()).filter(period="analysis").to_df()
            if table.loc[:, table.columns.get_level_values(-1) == "alert"].fillna(False).to_numpy().any():
                found.add(name)
    return found


def results_of(trial: dict) -> dict[str, dict[str, bool]]:
    past = with_decisions(pd.DataFrame(trial["past"]))
    found: dict[str, dict[str, bool]] = {"NannyML": {}, "NannyML, equal chunks": {}, "The same without drift": {}}
    by_default, by_size = calculators(past), {}
    for case, rows in trial["cases"].items():
        new = with_decisions(pd.DataFrame(rows))
        size = min(len(new), len(past) // 5)
        if size not in by_size:
            by_size[size] = calculators(past, chunk_size=size)
        raised = alerts(past, by_size[size], new)
        for own, is_raised in zip(
            found.values(), [alerts(past, by_default, new), raised, raised - {"drift"}], strict=True
        ):
            own[case] = bool(is_raised)
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    print(json.dumps(list(map(results_of, pickle.load(sys.stdin.buffer)))))
