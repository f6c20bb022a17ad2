"""Train on a DataFrame with one hospital held out, read the logs, and predict for new patients."""

import numpy as np
import pandas as pd

import shiftzoo

rng = np.random.default_rng(0)
patients = pd.DataFrame(
    {
        "hospital": rng.choice(["Leeds", "York", "Hull"], 900),
        "age": rng.normal(60, 12, 900).round(),
        "smoker": rng.choice(["never", "once", "daily"], 900),
    }
)
risk = (patients.age - 60) / 12 + (patients.smoker == "daily") + rng.normal(0, 0.7, 900)
patients["outcome"] = np.where(risk > 0.5, "readmitted", "home")

run = shiftzoo.train(patients, target="outcome", domain="hospital", test_domains=["Hull"], algorithm="groupDRO")
print("Worst-group accuracy by epoch:")
print(run.logs.query("split == 'val' and group == 'worst'")[["epoch", "value"]].to_string(index=False))
print(run.predict(pd.DataFrame({"age": [45, 80], "smoker": ["never", "daily"]})))
