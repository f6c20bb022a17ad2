import re
import sys
from pathlib import Path

import pytest

import shiftzoo
from helpers import ROOT, assert_same_run, build, last_weights, read_rows
from shiftzoo.algorithms import ERM, IRM, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.base import registry
from shiftzoo.cli.main import main
from shiftzoo.core.errors import UserError

WILDS_STYLE = """
import numpy as np
import torch
from shiftzoo.algorithms import SingleModelAlgorithm


class ByHand(SingleModelAlgorithm):
    def __init__(self, config, model, grouper, loss, metric, n_train_steps):
        super().__init__(
            config=config, model=model, grouper=grouper, loss=loss, metric=metric, n_train_steps=n_train_steps
        )
        self.logged_fields.append("noise")
        self.shift = torch.nn.Parameter(torch.zeros(2))
        self.other_optimizer = torch.optim.Adam([self.shift])

    def process_batch(self, batch):
        x, y_true, metadata = batch
        g = self.grouper.metadata_to_group(metadata)
        return {"g": g, "y_true": y_true, "y_pred": self.model(x) + self.shift, "metadata": metadata}

    def objective(self, results):
        results["noise"] = np.random.rand() + torch.rand(()).item()
        return results["noise"] * self.loss.compute(results["y_pred"], results["y_true"], return_dict=False)

    def _update(self, results):
        objective = self.objective(results)
        results["objective"] = objective.item()
        self.zero_grad()
        objective.backward()
        self.optimizer.step()
        self.other_optimizer.step()
        self.step_schedulers(is_epoch=False, metrics=results, log_access=False)
"""


def test_the_example_plugin_trains_and_is_listed(patients, train, capsys):
    plugin = ROOT / "examples" / "worst_group.py"
    summary = train(f"{patients} --plugin {plugin} --algorithm worstgroup --n_epochs 6 --lr 0.01 --log_every 1")
    assert summary["splits"]["test"]["acc_avg"] > 0.7
    row = read_rows("run/train_algo.csv")[0]
    losses = [float(value) for key, value in row.items() if key.startswith("loss_group") and value != "nan"]
    assert float(row["objective"]) == pytest.approx(max(losses))
    assert main(["list", "algorithms", "--plugin", str(plugin)]) == 0
    assert "worst group" in capsys.readouterr().out


def test_a_subclass_in_the_style_of_wilds_trains_and_resumes(patients, train, refused):
    Path("random.py").write_text(WILDS_STYLE)
    flags = f"{patients} --plugin random.py --algorithm ByHand --lr 0.01"
    assert train(f"{flags} --n_epochs 3", "unbroken")["splits"]["test"]["acc_avg"] > 0.7
    assert last_weights("unbroken")["shift"].any()
    train(f"{flags} --n_epochs 1")
    train("--resume --n_epochs 3")
    assert_same_run("unbroken", "run")
    assert "steps its optimizer itself" in refused(f"{flags} --gradient_accumulation_steps 2", "other")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Mine(ERM):\n    x = 1 / 0", "line 3: ZeroDivisionError"),
        ("class Mine(ERM)\n    pass", "SyntaxError"),
        ("class Coral(ERM):\n    pass", "'Coral' is already taken by deepCORAL"),
        ("class Mine(SingleModelAlgorithm):\n    pass", "does not define objective"),
        ("class Mine(ERM):\n    def objective(self, results):\n        return self.row_losses(results)", "one number"),
        ("class Mine(ERM):\n    loss = hparam(1.0, '')", "hides"),
        ("class Mine(ERM):\n    needs = Needs(groups='domain')", "Did you mean 'domains'"),
    ],
)
def test_a_faulty_plugin_gets_one_message_and_leaves_no_run(body, message, patients, refused):
    Path("mine.py").write_text(f"from shiftzoo.algorithms import ERM, Needs, SingleModelAlgorithm, hparam\n{body}")
    assert message in refused(f"{patients} --plugin mine.py --algorithm Mine")
    assert not Path("run/config.json").exists()


def test_subclassing_registers_and_inherits_hyperparameters():
    class Base(SingleModelAlgorithm, register=False):
        pass

    class Gentle(IRM):
        aliases = ("soft",)
        penalty_weight = 2.0
        extra = hparam(3, "one more")

    gentle = build("SOFT", hparams={"extra": "4"})
    assert (type(gentle), gentle.penalty_weight, gentle.extra) == (Gentle, 2.0, 4)
    assert "Base" not in registry.algorithms()
    with pytest.raises(UserError, match="already taken"):
        type("gentle", (ERM,), {})


def test_a_name_that_an_earlier_release_left_free_stays_the_users():
    with pytest.warns(match="now means your own"):
        mine = type("Supcon", (ERM,), {})
    assert type(build("SupCon")) is mine
    with pytest.raises(UserError, match="already taken"):
        type("SUPCON", (ERM,), {})


def test_an_installed_package_adds_algorithms_through_its_entry_point(tmp_path, monkeypatch):
    Path("installed_zoo.py").write_text("from shiftzoo.algorithms import ERM\nclass Installed(ERM):\n    pass")
    Path("installed_zoo-1.dist-info").mkdir()
    Path("installed_zoo-1.dist-info/METADATA").write_text("Name: installed_zoo\nVersion: 1")
    Path("installed_zoo-1.dist-info/entry_points.txt").write_text(
        "[shiftzoo.algorithms]\na = installed_zoo\nb = nowhere"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry._import_entry_points.cache_clear()
    with pytest.warns(match="'b' .* failed to load"):
        assert "Installed" in registry.algorithms()


def test_a_file_dropped_into_the_folder_is_found(tmp_path, monkeypatch):
    Path("dropped.py").write_text("from shiftzoo.algorithms import ERM\nclass Dropped(ERM):\n    pass")
    package = sys.modules["shiftzoo.algorithms"]
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    registry.import_builtins.cache_clear()
    assert "Dropped" in registry.algorithms()


def test_every_algorithm_in_the_guide_learns(patients, train):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "adding-an-algorithm.md").read_text(), re.DOTALL)
    Path("guide.py").write_text("\n".join(blocks))
    names = re.findall(r"^class (\w+)", "\n".join(blocks), re.MULTILINE)
    assert len(names) >= 3
    for name in names:
        summary = train(f"{patients} --plugin guide.py --algorithm {name} --n_epochs 6 --lr 0.01", name)
        assert summary["splits"]["test"]["acc_avg"] > 0.7, name
        assert shiftzoo.check(name).failures == {}, name
