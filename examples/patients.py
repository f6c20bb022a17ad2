"""Write the made-up tables that the manual's examples use, into the working folder.

    python examples/patients.py

patients.csv has four hospitals. new_patients.csv and labelled_patients.csv come from a fifth, and only the second has
the outcome.
"""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def patients(hospitals: list[str], n: int, mean_age: float) -> pd.DataFrame:
    age, dose, fever = rng.normal(mean_age, 12, n).round(), rng.gamma(4, 5, n).round(1), rng.random(n) < 0.3
    risk = (age - 60) / 12 - (dose - 20) / 10 + fever
    columns = {
        "hospital": rng.choice(hospitals, n),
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


patients(["Bath", "Hull", "Leeds", "York"], 400, 60).to_csv("patients.csv", index=False)
patients(["Derby"], 200, 68).drop(columns="outcome").to_csv("new_patients.csv", index=False)
patients(["Derby"], 60, 68).to_csv("labelled_patients.csv", index=False)
print("Wrote patients.csv, new_patients.csv and labelled_patients.csv")
