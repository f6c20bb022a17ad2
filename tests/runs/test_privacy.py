"""No stored file, page or export holds a value of a dropped or id column; and no page or export holds a path."""

import getpass
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from shiftzoo.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

SECRET = re.compile(rb"(?i)zq[a-z]{6}|739123\d{5}")
"""The form of every value that must not be stored."""
SITES = {"target": "ill", "domain": "site", "drop": ["remark", "salary"], "quiet": True}


def patients(seed, n_rows=240):
    """Random ids, dropped columns and one rare diagnosis, under names and in an order that follow the `seed`."""
    rng = np.random.default_rng(seed)

    def words(n):
        return np.array(["zq" + "".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(n)], object)

    visits = rng.choice([2, 3, 4])
    person = np.arange(n_rows) // visits
    dose = rng.normal(size=n_rows).round(2)
    diagnosis = rng.choice([f"disease {letter}" for letter in "abcdefghijkl"], n_rows).astype(object)
    diagnosis[rng.integers(n_rows)] = words(1)[0]
    columns = {
        rng.choice(["email", "contact", "login"]): (words(n_rows) + "@example.org")[person],
        rng.choice(["patient_id", "MRN", "SubjectNo"]): (73_912_300_000 + rng.permutation(99_999)[:n_rows])[person],
        rng.choice(["ref", "accession", "id"]): words(n_rows),
        "remark": words(3)[rng.integers(3, size=n_rows)],
        "salary": 73_912_300_000 + rng.integers(99_999, size=n_rows),
        "diagnosis": diagnosis,
        "dose": dose,
        "site": np.array(list("ABC"))[person % 3],
        "ill": np.where(dose + rng.normal(size=n_rows) > 0, "yes", "no"),
    }
    return pd.DataFrame(columns)[rng.permutation(list(columns))]


def readable(path):
    """A file's bytes, and its values as text wherever they are compressed or binary."""
    contents = path.read_bytes()
    if contents.startswith(b"PAR1"):
        contents += pd.read_parquet(path).to_csv().encode()
    elif path.suffix == ".safetensors" and path.parent.name != "export":
        with np.printoptions(threshold=10**9):
            contents += repr(load_checkpoint(path)).encode()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            contents += b"".join(map(archive.read, archive.namelist()))
    # Pictures and digests are so long that they hold any few letters or digits by chance.
    return re.sub(rb"data:image/[^\"]+|[\da-f]{12,}|\.\d+", b"", contents)


def assert_nothing_is_revealed(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert len(files) > 10
    assert {str(path): found.group() for path in files if (found := SECRET.search(readable(path)))} == {}
    shared = [path for path in files if path.suffix in (".html", ".md", ".tex", ".onnx") or "export" in path.parts]
    places = [
        str(Path.cwd().parent),
        f"pytest-of-{getpass.getuser()}",
        str(Path(shiftzoo.__file__).parent),
        "site-packages",
    ]
    assert shared
    assert [(path, place) for path in shared for place in places if place.encode() in readable(path)] == []


def source(seed):
    """The rows in memory, or in a file."""
    if seed % 2:
        return patients(seed)
    Path("my data").mkdir()
    patients(seed).to_csv("my data/patients.csv", index=False)
    return Path("my data/patients.csv").absolute()


@pytest.mark.parametrize("seed", range(2))
def test_a_fit_and_all_that_follows_from_it(seed):
    data, new = source(seed), Path("new.csv").absolute()
    patients(seed).assign(dose=lambda rows: rows["dose"] + 0.123).to_csv(new, index=False, sep=";")
    run = shiftzoo.fit(data, models=["boosting"], n_workers=0, log_dir="out/model", **SITES)
    run.export(format="onnx")
    run.predict(new, output="out/predictions.csv")
    run.evaluate(new, source=data, output="out/evaluation.html")
    run.evaluate(new, output="out/evaluation.json", json=True)
    run.adapt(new, source=data, log_dir="out/adapted", quiet=True)
    assert_nothing_is_revealed("out")


@pytest.mark.parametrize(("seed", "keep_runs"), [(2, "all"), (3, "winners")])
@pytest.mark.usefixtures("no_baselines")
def test_a_comparison(seed, keep_runs):
    budget = {"n_trials": 1, "n_seeds": 1, "n_epochs": 1, "n_workers": 0, "keep_runs": keep_runs}
    shiftzoo.compare(source(seed), algorithms=["groupDRO"], log_dir="out", **budget, **SITES)
    assert_nothing_is_revealed("out")


def test_a_network_from_a_file_with_its_report_and_exports(command):
    Path("net.py").write_text(
        "import torch\ndef net(n_inputs, n_outputs):\n    return torch.nn.Linear(n_inputs, n_outputs)"
    )
    options = {"model": "net.py:net", "n_epochs": 1, "monitor_rows": True, "test_domains": ["C"]}
    run = shiftzoo.train(source(4), log_dir="out", **options, **SITES)
    command("report out")
    for format in ("onnx", "safetensors"):
        run.export(format=format)
    assert_nothing_is_revealed("out")
