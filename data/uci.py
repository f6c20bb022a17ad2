"""Three tables from the UCI Machine Learning Repository."""

import numpy as np
import pandas as pd

from shiftzoo.core.config import Config
from shiftzoo.data.columns import Column
from shiftzoo.data.csv_file import read_csv
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.download import Source, locate
from shiftzoo.data.table import table_dataset

_UCI = "https://archive.ics.uci.edu"

HEART_FILES = {
    hospital: Source(
        "heart_disease",
        f"processed.{hospital}.data",
        f"{_UCI}/ml/machine-learning-databases/heart-disease/processed.{hospital}.data",
        sha256,
    )
    for hospital, sha256 in {
        "cleveland": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
        "hungarian": "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
        "switzerland": "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
        "va": "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f",
    }.items()
}
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()

ADULT_FILES = [
    Source("adult", name, f"{_UCI}/ml/machine-learning-databases/adult/{name}", sha256)
    for name, sha256 in {
        "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
        "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    }.items()
]
ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
).split()

BIKE_FILE = Source(
    "bike_sharing",
    "hour.csv",
    f"{_UCI}/static/public/275/bike+sharing+dataset.zip",
    "e03de4ee4ef4dc376ac6e04bf829673c6269e8eba5c60fa121640fa2f829504f",
)


def heart_disease(config: Config) -> Dataset:
    table = pd.concat(
        read_csv(locate(source, config), HEART_COLUMNS).assign(hospital=hospital)
        for hospital, source in HEART_FILES.items()
    )
    severity = Column(table["num"])
    severity.refuse(np.isnan(severity.numbers), "is not a diagnosis from 0 to 4", "Fetch the published files again.")
    table["num"] = np.where(severity.numbers > 0, "1", "0")
    # These files write 0 for a measurement that was not taken.
    for measurement in ("chol", "trestbps"):
        table[measurement] = table[measurement].mask(Column(table[measurement]).numbers == 0, "?")
    # Outside Cleveland these three are mostly missing, so they would tell the hospital more than the diagnosis.
    return table_dataset(config, table.drop(columns=["slope", "ca", "thal"]), "num", categorical=["cp", "restecg"])


def adult(config: Config) -> Dataset:
    train, test = (read_csv(locate(source, config), ADULT_COLUMNS, comment="|") for source in ADULT_FILES)
    # fnlwgt is the census's sampling weight, not a fact about the person.
    table = pd.concat([train, test]).drop(columns="fnlwgt")
    table["income"] = table["income"].str.removesuffix(".")
    return table_dataset(config, table, "income", fixed_test=np.arange(len(table)) >= len(train))


def bike_sharing(config: Config) -> Dataset:
    # casual + registered is the target, instant is a row id, and the date and month restate the season.
    unused = ["casual", "registered", "instant", "dteday", "mnth"]
    table = read_csv(locate(BIKE_FILE, config)).drop(columns=unused, errors="ignore")
    return table_dataset(config, table, "cnt", categorical=["season", "hr", "weekday", "weathersit"])
