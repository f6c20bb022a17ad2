"""Four tables from the UCI Machine Learning Repository.

Datasets:
    heart_disease: A cholesterol or blood pressure of 0 is a gap. `slope`, `ca` and `thal` are left out, since they are
        mostly missing outside Cleveland.
    adult: The sampling weight `fnlwgt` is left out. The test rows are those of `adult.test`.
    bike_sharing: `casual` and `registered` add up to the target, so they are left out, as are the row id, the date and
        the month.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from shiftzoo.core.errors import UserError
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.tables import benchmark_dataset
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.download import Source, locate
from shiftzoo.data.io.files import frame_table, read_table
from shiftzoo.data.io.table import Table
from shiftzoo.data.settings import DataSettings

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

SENTIMENT_FILES = {
    site: Source("sentiment_sentences", name, f"{_UCI}/static/public/331/sentiment+labelled+sentences.zip", sha256)
    for site, name, sha256 in [
        ("amazon", "amazon_cells_labelled.txt", "47003fc0a0d4840b00e96e715b6189bad09e7443a3da41c4cbe12ffc79f86ae3"),
        ("imdb", "imdb_labelled.txt", "aef2e49e3da25714d61175e3a6e68eeef74a20a2f914318dc3be9947ea86512d"),
        ("yelp", "yelp_labelled.txt", "c76468b7b5c6e56a0804d728345c5f84aa2142ddb214420f61cc9cfd4c00d2ea"),
    ]
}

FIRST_FILES = [HEART_FILES["cleveland"], ADULT_FILES[0], BIKE_FILE, SENTIMENT_FILES["amazon"]]
"""One file of each dataset, by which its folder is known."""


def heart_disease(config: DataSettings) -> Dataset:
    """Whether a patient has heart disease, with four hospitals as domains."""
    headless = DataSettings(columns=HEART_COLUMNS)
    tables = [read_table(locate(source, config), headless) for source in HEART_FILES.values()]
    table = Table.stacked(tables)
    table.put("hospital", np.repeat(list(HEART_FILES), list(map(len, tables))))
    severity = Column(table, "num")
    severity.refuse(severity.missing, "is not a diagnosis from 0 to 4", "Fetch the published files again.")
    table.put("num", np.where(severity.numbers() > 0, "1", "0"))
    # These files write 0 for a measurement that was not taken.
    for column in (Column(table, "chol"), Column(table, "trestbps")):
        table.put(column.name, np.where(column.numbers() == 0, "?", column.cells.to_numpy()))
    # Outside Cleveland these three are mostly missing, so they would tell the hospital more than the diagnosis.
    dataset = benchmark_dataset(config, table.without("slope", "ca", "thal"), "num", ["cp", "restecg"])
    fitted = [
        replace(column, also_missing=[0])
        if isinstance(column, Numbers) and column.column in ("chol", "trestbps")
        else column
        for column in dataset.preprocessing
    ]
    return replace(dataset, preprocessing=fitted)


def adult(config: DataSettings) -> Dataset:
    """Whether a person's income is over $50,000, with the official test file as the test split."""
    train = read_table(locate(ADULT_FILES[0], config), DataSettings(columns=ADULT_COLUMNS))
    # The test file's first line is no row.
    test = read_table(locate(ADULT_FILES[1], config), DataSettings(columns=ADULT_COLUMNS, header_line=1))
    # fnlwgt is the census's sampling weight, not a fact about the person.
    table = Table.stacked([train, test]).without("fnlwgt")
    table.put("income", [label.removesuffix(".") for label in Column(table, "income").cells.to_pylist()])
    return benchmark_dataset(config, table, "income", fixed_test=np.arange(len(table)) >= len(train))


def bike_sharing(config: DataSettings) -> Dataset:
    """The number of bicycles rented in an hour, as regression."""
    # casual + registered is the target, instant is a row id, and the date and month restate the season.
    unused = "casual", "registered", "instant", "dteday", "mnth"
    table = read_table(locate(BIKE_FILE, config), DataSettings()).without(*unused)
    return benchmark_dataset(config, table, "cnt", ["season", "hr", "weekday", "weathersit"])


def sentiment_sentences(config: DataSettings) -> Dataset:
    """Whether a sentence from a review is positive, with three sites as domains."""
    rows = [(site, *row) for site, source in SENTIMENT_FILES.items() for row in _sentences(locate(source, config))]
    table = frame_table(pd.DataFrame(rows, columns=["site", "text", "sentiment"]))
    return benchmark_dataset(replace(config, text=["text"]), table, "sentiment")


def _sentences(path: Path) -> list[tuple[str, str]]:
    """A quotation mark means nothing here, and only a line feed ends a line."""
    lines = path.read_bytes().decode(errors="replace").strip().split("\n")
    found = [re.fullmatch(r"(.*)\t([01])\s*", line) for line in lines]
    if not all(found):
        raise UserError(f"{path}, line {found.index(None) + 1}, is not a sentence, a tab and 0 or 1. Fetch it again.")
    return [(row[1], row[2]) for row in found if row]
