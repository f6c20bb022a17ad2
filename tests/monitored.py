"""Made-up rows with a model's predictions, for the tests of `evaluate`'s alarms."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from helpers import clinic

ROLES = {"target": "ill", "prediction": "risk", "domain": "site"}
RIDES = {"target": "rides", "prediction": "guess", "time": "date"}
QUICK = {"models": ["ridge"], "n_workers": 0, "quiet": True}
BOTH = {"fail_on_drift": True, "fail_on_drop": True}


def scored(n, seed, sites="D", offset=0.0, **options):
    rows = clinic(n, seed, sites, offset=offset, **options)
    return rows.assign(risk=special.expit(3 * rows["dose"] + offset))


def shuffled(rows, column="ill"):
    return rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


def turned(rows):
    return rows.assign(ill=rows["ill"].map({"yes": "no", "no": "yes"}))


def kinds(found):
    return [alarm["kind"] for alarm in found["alarms"]]


def ridership(first, last, seed=0, each_day=4):
    """The rides follow the temperature, which follows the season, and vary more in summer."""
    days = pd.date_range(first, last).repeat(each_day)
    rng, season = np.random.default_rng(seed), -np.cos(2 * np.pi * (days.day_of_year.to_numpy() - 15) / 365)
    rows = pd.DataFrame({"date": days.astype(str), "temp": 15 + 12 * season + rng.normal(0, 3, len(days))})
    rows = rows.assign(wind=rng.gamma(4, 3, len(days))).assign(guess=lambda it: 500 + 20 * it["temp"] - 5 * it["wind"])
    return rows.assign(rides=rows["guess"] + rng.normal(size=len(days)) * (40 + 15 * season))


def write_months(rows, names="%Y-%m"):
    Path("months").mkdir(exist_ok=True)
    for name, month in rows.groupby(pd.to_datetime(rows["date"]).dt.strftime(names)):
        month.to_csv(f"months/{name}.csv", index=False)


def folder_of(**months):
    Path("months").mkdir(exist_ok=True)
    for name, rows in months.items():
        rows.to_csv(f"months/{name}.csv", index=False)
    return "months"
