"""Cut more tables with a real shift from public data, in the layout that `real_shifts.py` reads.

    python benchmarks/more_shifts.py --list
    python benchmarks/more_shifts.py RAW_FOLDER OUT_FOLDER

`--list` says where each file is. Fetch them into RAW_FOLDER under their own names. Each task becomes `source.csv`
(at most 8,000 rows, in upstream's order) and `new.csv` (at most 5,000, shuffled), which share no domain. Every split
was fixed before any model was scored on it.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

RDATASETS = "github.com/vincentarelbundock/Rdatasets: csv"
UCI = "archive.ics.uci.edu"


@dataclass(frozen=True)
class Recipe:
    """How to cut one task. `target`, `domain` and `is_new` are functions of the upstream table.

    The inputs are the columns in `keep` (all, if it is empty) less those in `drop`. Rows without a target are left out.
    """

    origin: str
    credit: str
    kind: str
    target: Any
    domain: Any
    is_new: Any
    keep: str = ""
    drop: str = ""
    read_options: dict = field(default_factory=dict)


def yes_no(condition: pd.Series) -> pd.Series:
    return condition.map({True: "yes", False: "no"})


ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex capital_gain "
    "capital_loss hours_per_week country income"
)
STORM_CLASSES = ["tropical depression", "tropical storm", "hurricane", "extratropical"]

RECIPES = {
    # Shifts in time
    "beijing_air": Recipe(
        "github.com/jbrownlee/Datasets: pollution.csv",
        "Liang et al.; UCI 381",
        "regression",
        target=lambda t: np.log1p(t["pm2.5"]),
        domain=lambda t: t.year,
        is_new=lambda t: t.year >= 2013,
        drop="No,year,pm2.5",
    ),
    "bike_sharing": Recipe(
        f"{UCI}: static/public/275/bike+sharing+dataset.zip/hour.csv",
        "Fanaee-T and Gama; UCI 275",
        "regression",
        target=lambda t: t.cnt,
        domain=lambda t: t.dteday.str[:7],
        is_new=lambda t: t.yr == 1,
        drop="instant,dteday,yr,casual,registered,cnt",
    ),
    "electricity": Recipe(
        "github.com/scikit-multiflow/streaming-datasets: elec.csv",
        "Harries",
        "classification",
        target=lambda t: yes_no(t["class"] == 1),
        domain=lambda t: t.index * 10 // len(t),
        is_new=lambda t: t.index * 10 // len(t) >= 7,
        drop="class",
    ),
    "online_shoppers": Recipe(
        "github.com/danlove99/Shopper-Intention: online_shoppers_intention.csv",
        "Sakar and Kastro; UCI 468",
        "classification",
        target=lambda t: yes_no(t.Revenue == 1),
        domain=lambda t: t.Month,
        is_new=lambda t: t.Month >= 11,
        drop="Month,Revenue",
    ),
    "happiness": Recipe(
        f"{RDATASETS}/wooldridge/happiness.csv",
        "General Social Survey, by way of Wooldridge",
        "classification",
        target=lambda t: t.happy,
        domain=lambda t: t.year,
        is_new=lambda t: t.year > 2000,
        keep="workstat,prestige,divorce,widowed,educ,reg16,babies,preteen,teens,income,region,attend,owngun,tvhours,"
        "mothfath16,black,female,unem10",
    ),
    "storms": Recipe(  # Wind speed defines the classes, so it is no input.
        f"{RDATASETS}/dplyr/storms.csv",
        "NOAA, HURDAT2",
        "classification",
        target=lambda t: t.status.where(t.status.isin(STORM_CLASSES), "other"),
        domain=lambda t: t.name + " " + t.year.astype(str),
        is_new=lambda t: t.year >= 2010,
        keep="month,day,hour,lat,long,pressure",
    ),
    # Shifts in place
    "california": Recipe(
        "github.com/ageron/data: housing/housing.csv",
        "Pace and Barry",
        "regression",
        target=lambda t: np.log(t.median_house_value),
        domain=lambda t: t.latitude.astype(int),
        is_new=lambda t: t.latitude >= 36,
        drop="median_house_value",
    ),
    "ames": Recipe(
        "github.com/Migs/AmesHousingData: AmesHousing.csv",
        "De Cock",
        "regression",
        target=lambda t: np.log(t.SalePrice),
        domain=lambda t: t.Neighborhood,
        is_new=lambda t: t.groupby("Neighborhood")["Year Built"].transform("median") >= 2000,
        drop="Order,PID,Neighborhood,SalePrice",
    ),
    "flights": Recipe(
        f"{RDATASETS}/nycflights13/flights.csv",
        "US Bureau of Transportation Statistics, by way of Wickham",
        "classification",
        target=lambda t: yes_no(t.arr_delay > 15).where(t.arr_delay.notna()),
        domain=lambda t: t.origin + " " + t.carrier,
        is_new=lambda t: t.origin == "JFK",
        keep="month,day,sched_dep_time,sched_arr_time,carrier,dest,distance",
    ),
    "periodontal": Recipe(  # The gums' pocket depth at the last visit, from the first. The largest clinic is new.
        f"{RDATASETS}/medicaldata/opt.csv",
        "Michalowicz et al.",
        "regression",
        target=lambda t: t["V5.PD.avg"],
        domain=lambda t: t.Clinic,
        is_new=lambda t: t.Clinic == "MN",
        keep="Group,Age,Black,White,Education,Public.Asstce,Hypertension,Diabetes,BMI,Use.Tob,Use.Alc,N.prev.preg,"
        "N.qualifying.teeth,BL.GE,BL..BOP,BL.PD.avg,BL..PD.4,BL..PD.5,BL.CAL.avg,BL.Calc.I,BL.Pl.I",
    ),
    # Shifts in people, or in the kind of case
    "parkinsons": Recipe(
        "github.com/shikashyam/ParkinsonsTelemonitoring: parkinsons_updrs.data",
        "Tsanas and Little; UCI 189",
        "regression",
        target=lambda t: t.total_UPDRS,
        domain=lambda t: t["subject#"],
        is_new=lambda t: t["subject#"] > 28,
        drop="subject#,motor_UPDRS,total_UPDRS",
        read_options={"sep": "\t"},
    ),
    "compas": Recipe(
        "github.com/propublica/compas-analysis: compas-scores-two-years.csv",
        "ProPublica",
        "classification",
        target=lambda t: yes_no(t.two_year_recid == 1),
        domain=lambda t: t.race,
        is_new=lambda t: t.race == "African-American",
        keep="sex,age,juv_fel_count,juv_misd_count,juv_other_count,priors_count,c_charge_degree,c_charge_desc",
    ),
    "adult_countries": Recipe(
        f"{UCI}: ml/machine-learning-databases/adult/adult.data",
        "Becker and Kohavi; UCI 2",
        "classification",
        target=lambda t: yes_no(t.income == ">50K").where(t.country.notna()),
        domain=lambda t: t.country,
        is_new=lambda t: t.country == "United-States",
        drop="fnlwgt,country,income",
        read_options={"names": ADULT_COLUMNS.split(), "skipinitialspace": True, "na_values": "?"},
    ),
    "cluster_jobs": Recipe(  # How long a job runs. The last four protocols are new.
        f"{RDATASETS}/modeldata/hpc_data.csv",
        "Kuhn and Johnson",
        "classification",
        target=lambda t: t["class"],
        domain=lambda t: t.protocol,
        is_new=lambda t: t.protocol >= "L",
        drop="rownames,protocol,class",
    ),
}


def cut(recipe: Recipe, raw: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The source rows and the new rows."""
    upstream = pd.read_csv(raw / Path(recipe.origin.split(": ")[1]).name, **recipe.read_options)
    inputs = upstream[recipe.keep.split(",")] if recipe.keep else upstream.drop(columns=recipe.drop.split(","))
    table = inputs.assign(target=recipe.target(upstream), domain=recipe.domain(upstream))
    is_new = recipe.is_new(upstream)
    source, new = (table[rows].dropna(subset="target").sample(frac=1, random_state=0) for rows in (~is_new, is_new))
    return source.head(8000).sort_index(), new.head(5000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("raw", type=Path, nargs="?")
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--list", action="store_true")
    args = parser.parse_args()
    if args.list:
        for name, recipe in RECIPES.items():
            print(f"{name:<16} {recipe.origin}  ({recipe.credit})")
        return
    if args.out is None:
        parser.error("give both folders, or --list")
    for name, recipe in RECIPES.items():
        source, new = cut(recipe, args.raw)
        (args.out / name).mkdir(parents=True, exist_ok=True)
        source.to_csv(args.out / name / "source.csv", index=False)
        new.to_csv(args.out / name / "new.csv", index=False)
        print(f"{name:<16} {len(source):>5,} rows of {source.domain.nunique()} domains, then {len(new):,}")
    (args.out / "tasks.json").write_text(json.dumps({name: recipe.kind for name, recipe in RECIPES.items()}, indent=1))


if __name__ == "__main__":
    main()
