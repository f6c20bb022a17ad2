"""Write the made-up tables that the manual's examples use, into the working folder.

    python examples/patients.py

patients.csv has four hospitals. new_patients.csv and labelled_patients.csv come from a fifth, and only the second has
the outcome.
"""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
HOSPITALS = {"Bath": (45, 1.0), "Hull": (55, -1.0), "Leeds": (65, 1.0), "York": (75, -1.0), "Derby": (68, -1.5)}
"""Each one's mean age, and how readily it takes a patient in again."""


def patients(hospitals: list[str], n: int) -> pd.DataFrame:
    hospital = rng.choice(hospitals, n)
    mean_age, readiness = np.array([HOSPITALS[name] for name in hospital]).T
    age, dose, fever = rng.normal(mean_age, 8).round(), rng.gamma(4, 5, n).round(1), rng.random(n) < 0.3
    risk = (age - 60) / 12 - (dose - 20) / 10 + fever + readiness / 2
    columns = {
        "hospital": hospital,
        "year": rng.integers(2019, 2025, n),
        "age": age,
        "dose": dose,
        "ward": rng.choice(["east", "west"], n),
        "fever": fever,
        "cough": rng.random(n) < 0.2 + 0.4 * fever,
        "stay": rng.poisson(np.exp(1 + risk / 4)),
        "outcome": np.where(risk + rng.normal(0, 0.7, n) > 0.3, "readmitted", "home"),
    }
    return pd.DataFrame(columns)


patients(["Bath", "Hull", "Leeds", "York"], 800).to_csv("patients.csv", index=False)
patients(["Derby"], 200).drop(columns="outcome").to_csv("new_patients.csv", index=False)
patients(["Derby"], 60).to_csv("labelled_patients.csv", index=False)
print("Wrote patients.csv, new_patients.csv and labelled_patients.csv")
