"""Fit FLAML or AutoGluon on one task, and write its predictions with the columns of `shiftzoo predict`.

    python benchmarks/automl.py flaml|autogluon SOURCE.csv NEW.csv OUTPUT.csv --task classification|regression

`real_shifts.py` runs this with the interpreter of an environment that has `flaml[automl]` and `autogluon.tabular`.
Each keeps its defaults, but for the time, two cores and a metric that suits the score: log loss for classes, RMSE for
numbers. The domain is no input. AutoGluon's default models download nothing; FLAML's logging to MLflow is turned off.
"""

import argparse
import os
import tempfile

import pandas as pd

N_CORES = 2


def flaml(source: pd.DataFrame, new: pd.DataFrame, task: str, seconds: float, seed: int) -> pd.DataFrame:
    from flaml import AutoML

    model = AutoML(task=task, time_budget=seconds, n_jobs=N_CORES, mlflow_logging=False)
    model.fit(dataframe=source, label="target", metric="rmse" if task == "regression" else "log_loss", seed=seed)
    if task == "regression":
        return pd.DataFrame({"prediction": model.predict(new)})
    return pd.DataFrame(model.predict_proba(new), columns=model.classes_).add_prefix("prob_")


def autogluon(source: pd.DataFrame, new: pd.DataFrame, task: str, seconds: float, seed: int) -> pd.DataFrame:
    from autogluon.tabular import TabularPredictor

    classes = "binary" if source["target"].nunique() == 2 else "multiclass"
    problem, metric = ("regression", "rmse") if task == "regression" else (classes, "log_loss")
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor("target", problem, metric, path=folder, learner_kwargs={"random_state": seed})
        model.fit(source, time_limit=seconds, num_cpus=N_CORES, num_gpus=0)
        if task == "regression":
            return pd.DataFrame({"prediction": model.predict(new)})
        return model.predict_proba(new).add_prefix("prob_")


def main() -> None:
    systems = {"flaml": flaml, "autogluon": autogluon}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("system", choices=systems)
    for name in ("source", "new", "output"):
        parser.add_argument(name)
    parser.add_argument("--task", choices=["classification", "regression"], required=True)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0")
    source = pd.read_csv(args.source, low_memory=False).drop(columns="domain")
    inputs = source.drop(columns="target")
    texts = dict.fromkeys(inputs.select_dtypes(exclude=["number", "bool"]), object)
    new = pd.read_csv(args.new, dtype=texts, low_memory=False)[inputs.columns]
    systems[args.system](source, new, args.task, args.seconds, args.seed).to_csv(args.output, index=False)


if __name__ == "__main__":
    main()
