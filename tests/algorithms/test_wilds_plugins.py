"""Files that were written for WILDS. With WILDS_EXAMPLES set to its `examples` folder, its own are tried too."""

import copy
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import shiftzoo
from helpers import build, flat, poisoned, read_json, read_rows
from shiftzoo.algorithms.base.registry import _import_plugin, algorithms
from shiftzoo.algorithms.from_wilds.helpers import detach_and_clone
from shiftzoo.algorithms.from_wilds.loading import is_written_for_wilds
from shiftzoo.conformance.bench import steps
from shiftzoo.study.design import Design
from shiftzoo.study.launchers.payload import Payload

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

SPREAD = """
import torch
from algorithms.single_model_algorithm import SingleModelAlgorithm
from models.initializer import initialize_model
from optimizer import initialize_optimizer
from scheduler import LinearScheduleWithWarmupAndThreshold
from utils import concat_input, move_to
from wilds.common.utils import split_into_groups


class Spread(SingleModelAlgorithm):
    def __init__(self, config, d_out, grouper, loss, metric, n_train_steps, is_group_in_train):
        assert config.train_loader == "group"
        featurizer, classifier = initialize_model(config, d_out, is_featurizer=True)
        super().__init__(config, torch.nn.Sequential(featurizer, classifier), grouper, loss, metric, n_train_steps)
        self.featurizer, self.classifier, self.cfg = featurizer, classifier, config
        self.ramp = LinearScheduleWithWarmupAndThreshold(config.spread_weight, 0, 4, step_every_batch=True)
        self.schedulers.append(self.ramp)
        self.centre, self.calls, self.sizes = torch.zeros(featurizer.d_out), 0, []
        self.logged_fields.append("penalty")

    def process_batch(self, batch, unlabeled_batch=None):
        x, y_true, metadata = batch
        if unlabeled_batch is not None:
            x = concat_input(x, unlabeled_batch[0])
        features = self.featurizer(move_to(x, self.device))
        results = {"g": self.grouper.metadata_to_group(metadata), "y_true": y_true, "metadata": metadata}
        return results | {"y_pred": self.classifier(features)[: len(y_true)], "features": features}

    def objective(self, results):
        penalty = 0.0
        if self.is_training:
            _, members, _ = split_into_groups(results["g"])
            penalty = sum((results["features"][rows].mean(0) - self.centre).square().mean() for rows in members)
        self.save_metric_for_logging(results, "penalty", penalty)
        return self.loss.compute(results["y_pred"], results["y_true"], return_dict=False) + self.ramp.value * penalty

    def _update(self, results, should_step=True):
        if self.calls == getattr(self.cfg, "restart_at", 3):
            self.optimizer = initialize_optimizer(self.cfg, self.model)
        super()._update(results, should_step=should_step)
        self.centre = 0.9 * self.centre + 0.1 * results["features"].detach().mean(0)
        self.calls += 1
        self.sizes.append(len(results["features"]))
"""
BY_HAND = """
from algorithms.ERM import ERM


class ByHand(ERM):
    def _update(self, results, should_step=False):
        objective = self.objective(results)
        results["objective"] = objective.item()
        objective.backward()
        if should_step:
            self.optimizer.step()
            self.step_schedulers(is_epoch=False, metrics=self.log_dict, log_access=False)
            self.model.zero_grad()
"""
TWO_OPTIMIZERS = """
import torch
from algorithms.ERM import ERM


class Two(ERM):
    def __init__(self, config, d_out, **others):
        super().__init__(config, d_out, **others)
        self.shift = torch.nn.Parameter(torch.zeros(d_out))
        self.second = torch.optim.Adam([self.shift])
        self.slowing = torch.optim.lr_scheduler.StepLR(self.second, 3, 0.5)

    def objective(self, results):
        return self.loss.compute(results["y_pred"] + self.shift, results["y_true"], return_dict=False)

    def _update(self, results, should_step=True):
        super()._update(results, should_step)
        self.second.step()
        self.second.zero_grad()
        self.slowing.step()
"""
SCALED = """
from algorithms.single_model_algorithm import SingleModelAlgorithm
import models.initializer
from utils import detach_and_clone, move_to
from .parts import FACTOR


class IRM(SingleModelAlgorithm):
    def __init__(self, config, d_out, **others):
        super().__init__(config, models.initializer.initialize_model(config, d_out), **others)
        self.weight = config.irm_lambda * move_to(FACTOR, None)

    def process_batch(self, batch):
        return detach_and_clone({}) | super().process_batch(batch)

    def objective(self, results):
        return self.weight * self.loss.compute(results["y_pred"], results["y_true"], return_dict=False)
"""


def spread(**settings):
    Path("spread.py").write_text(SPREAD)
    return build("Spread", plugin=["spread.py"], hparams={"spread_weight": 2}, **settings)


def test_it_takes_the_steps_of_a_plain_loop_and_keeps_its_schedule_with_a_new_optimizer(float64):
    algorithm = spread(n_steps=8, scheduler="linear", lr=0.05)
    model, centre = copy.deepcopy(algorithm.model), 0
    for t, batch in enumerate(steps(algorithm)):
        if t in (0, 3):
            optimizer = torch.optim.Adam(model.parameters())
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - t / 8)
        z, y_pred = model.features_and_outputs(batch.x)
        penalty = sum((z[batch.metadata[:, 0] == g].mean(0) - centre).square().mean() for g in range(4))
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(y_pred, batch.y) + 2 * min(t / 4, 1) * penalty).backward()
        optimizer.step()
        centre = 0.9 * centre + 0.1 * z.detach().mean(0)
        assert algorithm.update(batch)["penalty"] == pytest.approx(penalty.item())
    torch.testing.assert_close(flat(algorithm.model), flat(model))


def test_its_plain_attributes_survive_resuming_and_a_skipped_step():
    algorithm = spread(unlabeled_split="val", batch_size=8, unlabeled_batch_size=4)
    algorithm.update(batch := next(steps(algorithm)))
    centre = algorithm.guest.centre
    algorithm.update(poisoned(batch))
    assert (algorithm.skips.total, algorithm.guest.calls, algorithm.guest.sizes) == (1, 1, [12])
    assert torch.equal(algorithm.guest.centre, centre)
    assert shiftzoo.check("Spread", plugin="spread.py", hparams={"spread_weight": 0.1}).failures == {}


def test_it_trains_combines_predicts_and_is_told_what_it_lacks(patients, train, refused, command):
    Path("spread.py").write_text(SPREAD)
    flags = f"{patients} --plugin spread.py --algorithm Spread --n_epochs 4 --lr 0.01"
    assert (
        train(f"{flags} --spread_weight 0.01 --hparams restart_at=9 --combine EMA")["splits"]["test"]["acc_avg"] > 0.7
    )
    assert float(read_rows("run/train_algo.csv")[0]["penalty"]) > 0
    command("predict run patients.csv")
    assert "--hparams spread_weight=VALUE" in refused(flags, "other")
    flags += " --hparams spread_weight=1"
    assert "Did you mean 'spread_weight'" in refused(f"{flags} spread_wieght=1", "other")
    assert 'spread.py, line 13: assert config.train_loader == "group"' in refused(
        f"{flags} --train_loader standard", "x"
    )
    assert "one step on one gradient" in refused(f"{flags} --combine SAM", "other")


def test_one_that_steps_by_itself_is_told_when_to(float64):
    Path("by_hand.py").write_text(BY_HAND)
    settings = {"optimizer": "SGD", "gradient_accumulation_steps": 2, "batch_size": 16, "plugin": ["by_hand.py"]}
    summing, averaging = build("ByHand", lr=0.1, **settings), build("ERM", lr=0.2, **settings)
    for batch in averaging.train_loader().epoch(0):
        summing.update(batch)
        averaging.update(batch)
    assert summing.t == 3
    torch.testing.assert_close(flat(summing.model), flat(averaging.model))


def test_the_users_own_files_win_and_nothing_leaks_and_a_namesake_stays_apart(patients, train, no_baselines, said):
    Path("mine/algorithms").mkdir(parents=True)
    Path("mine/algorithms/IRM.py").write_text(SCALED)
    Path("mine/algorithms/parts.py").write_text("FACTOR = 2")
    Path("mine/utils.py").write_text("def move_to(value, device):\n    return 10 * value")
    modules, path, plugin = set(sys.modules), list(sys.path), "mine/algorithms/IRM.py"
    train(f"{patients} --plugin {plugin} --algorithm irm --irm_lambda 3 --n_epochs 1 --log_every 1 --combine SAM")
    row = read_rows("run/train_algo.csv")[0]
    assert float(row["objective"]) == pytest.approx(60 * float(row["loss_avg"]))
    assert read_json("run/config.json")["algorithm"] == "IRM_plugin"
    assert not {"utils", "models", "algorithms", "optimizer"} & (set(sys.modules) - modules)
    assert sys.path == path
    assert algorithms()["IRM"].__module__.startswith("shiftzoo.algorithms")

    assert "IRM_plugin" in said(
        f"compare {patients} --plugin {plugin} --algorithms IRM --n_epochs 1 --n_trials 2 --n_seeds 1 --n_workers 0"
    )
    assert read_json(next(Path("study/runs").glob("IRM*/*/trial1*/outcome.json")))["settings"]["hparams"]["irm_lambda"]
    Payload.pack(Design.load(Path("study")), Path("study").absolute())
    (copied,) = Path("study/plugins").glob("*/IRM.py")
    algorithms().remove("IRM_plugin")
    assert build("IRM_plugin", plugin=[str(copied)], hparams={"irm_lambda": 1}).guest.weight == 20


def test_a_plugin_of_our_own_kind_may_import_from_a_users_package_called_algorithms():
    Path("mine.py").write_text("from shiftzoo.algorithms import ERM\nfrom algorithms.common import half")
    assert not is_written_for_wilds(Path("mine.py"))
    Path("common.py").write_text("from . import single_model_algorithm")
    assert is_written_for_wilds(Path("mine.py"))


def test_a_setting_that_only_the_users_utils_reads_is_a_hyperparameter():
    Path("utils.py").write_text("def used(args):\n    return args.a\ndef unused(config):\n    return config.b")
    Path("mine.py").write_text(
        f"from utils import used\n{BY_HAND}        used(self.config)\n        self.config = config"
    )
    assert build("ByHand", plugin=["mine.py"], hparams={"a": 2}).hparam_values == {"a": 2}


@pytest.mark.skipif("WILDS_EXAMPLES" not in os.environ, reason="set WILDS_EXAMPLES to the examples folder of WILDS")
@pytest.mark.parametrize(
    ("name", "hparams"),
    [
        ("ERM", {}),
        ("groupDRO", {"group_dro_step_size": 0.5}),
        ("IRM", {"irm_lambda": 20, "irm_penalty_anneal_iters": 4}),
        ("deepCORAL", {"coral_penalty_weight": 3}),
    ],
)
def test_wilds_own_files_give_our_objective_at_every_step(name, hparams, float64, patients, train):
    plugin = str(Path(os.environ["WILDS_EXAMPLES"], "algorithms", f"{name}.py"))
    settings = {"plugin": [plugin], "hparams": hparams, "n_steps": 10, "lr": 0.01}
    theirs, ours = build(f"{name}_plugin", **settings), build(name, **settings)
    for batch in steps(ours):
        expected = ours.update(batch)["objective"].item()
        assert theirs.update(batch)["objective"].item() == pytest.approx(expected, rel=1e-9)
    summary = train(f"{patients} --plugin {plugin} --algorithm {name} --n_epochs 6 --lr 0.01")
    assert (summary["algorithm"], summary["splits"]["test"]["acc_avg"] > 0.7) == (f"{name}_plugin", True)


def test_its_second_optimizer_and_that_ones_schedule_are_resumed():
    Path("two.py").write_text(TWO_OPTIMIZERS)
    assert shiftzoo.check("Two", plugin="two.py", only="resume").failures == {}


def test_a_method_joins_a_study_with_its_own_hparams_and_is_retrained_once_it_changes(patients, said, no_baselines):
    def stamps(method):
        return [path.stat().st_mtime_ns for path in sorted(Path("study/runs").glob(f"{method}-*/*/*/outcome.json"))]

    said(f"compare {patients} --algorithms VREx --n_epochs 1 --n_trials 1 --n_seeds 1 --n_workers 0")
    others, again = stamps("VREx"), "compare --n_workers 0"
    Path("spread.py").write_text(SPREAD.replace("self.calls += 1", "self.calls += utils.STEP") + "import utils")
    Path("utils.py").write_text("")
    assert "has no 'STEP'" in said(f"{again} --plugin spread.py --algorithms Spread --hparams spread_weight=1")
    assert "What --hparams sets for VREx has changed" in said(f"{again} --hparams penalty_weight=3", 2)

    def edited(text):
        Path("utils.py").write_text(text)
        _import_plugin.cache_clear()
        Path("spread.py").write_text(Path("spread.py").read_text().replace("import utils", "import utils; utils.STEP"))

    edited("STEP = 1")
    assert "failed" not in said(again)  # it had no result to lose
    first = stamps("Spread")
    Path("utils.py").write_text("STEP = 2")
    assert "utils.py has changed" in said(again, 2)
    said(f"{again} --retrain spread")
    assert all(new > old for new, old in zip(stamps("Spread"), first, strict=True))
    assert stamps("VREx") == others


def test_the_helpers_keep_the_types_of_what_is_no_tensor():
    results = {"shape": torch.Size([2, 3]), "rate": np.float32(0.5), "x": [torch.ones(1, requires_grad=True)]}
    copy = detach_and_clone(results)
    assert list(map(type, copy.values())) == [torch.Size, np.float32, list]
    assert not copy["x"][0].requires_grad
