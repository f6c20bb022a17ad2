"""Write the heart-disease hospitals as the CSV files of docs/deployment.md, into the working folder.

    python examples/heart_files.py [ROOT_DIR]

The published files are downloaded into ROOT_DIR (by default, datasets) unless they are there.
"""

import sys

import pandas as pd

from shiftzoo.config import Config
from shiftzoo.data.datasets.uci import HEART_COLUMNS, HEART_FILES
from shiftzoo.data.io.download import locate

config = Config(root_dir=sys.argv[1] if len(sys.argv) > 1 else "datasets", download=True)
rows = pd.concat(
    pd.read_csv(locate(source, config), names=HEART_COLUMNS, na_values="?").assign(hospital=hospital)
    for hospital, source in HEART_FILES.items()
)
rows["disease"] = (rows.pop("num") > 0).map({True: "yes", False: "no"})
rows = rows.drop(columns=["slope", "ca", "thal"])  # mostly missing outside Cleveland

is_new = rows["hospital"] == "switzerland"
new = rows[is_new].sample(frac=1, random_state=0)
rows[~is_new].to_csv("hospitals.csv", index=False)
new.drop(columns="disease").to_csv("swiss_unlabelled.csv", index=False)
new[:50].to_csv("swiss_labelled.csv", index=False)
new[50:].to_csv("swiss_later.csv", index=False)
print("Wrote hospitals.csv, swiss_unlabelled.csv, swiss_labelled.csv and swiss_later.csv")
