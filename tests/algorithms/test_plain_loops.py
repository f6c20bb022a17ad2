"""Methods against plain loops written from their definitions, away from the setting of the reference values.

That setting has as many groups as classes, three steps, one learning rate and no momentum, so it cannot show a swapped
count, a missed reset or a wrong order of turns. Here there are 4 classes, 2 or 5 domains of unequal size, 6 steps, and
momentum with weight decay.
"""

import copy
import itertools

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch.nn import functional as F

from helpers import build, flat
from shiftzoo.core.arrays import as_arrays
from shiftzoo.data.dataset import Dataset

pytestmark = [
    pytest.mark.usefixtures("float64"),
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
]
N_CLASSES, N_STEPS, LR, DECAY = 4, 6, 0.05, 0.01
SIZES = {2: [9, 14], 5: [3, 7, 4, 6, 5]}
GAMMAS = [10.0**power for power in range(-3, 4)]


def started(name, n_domains, **hparams):
    """The algorithm, a copy of its model, and the batches. With five domains the third batch lacks one."""
    rng = np.random.default_rng(0)
    sizes = [[0 if (step, e) == (2, 2) else n for e, n in enumerate(SIZES[n_domains])] for step in range(N_STEPS + 1)]
    g = torch.tensor(np.concatenate([rng.permutation(np.repeat(range(n_domains), it)) for it in sizes]))
    y = torch.tensor(rng.choice(N_CLASSES, len(g), p=[0.4, 0.3, 0.2, 0.1]))
    *rows, val = torch.arange(len(g)).split([sum(it) for it in sizes])
    dataset = Dataset.from_rows(
        *as_arrays([torch.tensor(rng.normal(size=(len(g), 3))) + g[:, None] / 2, y, torch.stack([g, y], 1)]),
        {"train": torch.cat(rows).numpy(), "val": val.numpy()},
        fields={"domain": list("ABCDE"[:n_domains]), "y": list("abcd")},
        domain_fields=["domain"],
        cell_fields=["domain"],
    )
    settings = {"optimizer": "SGD", "lr": LR, "weight_decay": DECAY, "optimizer_kwargs": {"momentum": 0.9}}
    algorithm = build(name, dataset, hparams=hparams, model_kwargs={"width": 7, "depth": 1}, **settings)
    return algorithm, copy.deepcopy(algorithm.model), [algorithm.context.train.batch(it) for it in rows]


def sgd(*networks, lr=LR, decay=DECAY):
    return torch.optim.SGD([p for it in networks for p in it.parameters()], lr, momentum=0.9, weight_decay=decay)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def mean(values):
    return torch.stack(list(values)).mean(0)


class Pass:
    """A forward pass: features z, logits o, the rows' losses, and for each domain present a mask and a mean loss."""

    def __init__(self, model, batch):
        self.model, self.y, self.g = model, batch.y, batch.metadata[:, 0]
        self.z = model.featurizer(batch.x)
        self.o = model.classifier(self.z)
        self.rows = F.cross_entropy(self.o, self.y, reduction="none")
        self.masks = {e: self.g == e for e in self.g.unique().tolist()}
        self.by_domain = torch.stack([self.rows[mask].mean() for mask in self.masks.values()])

    def parts(self, values):
        return [values[mask] for mask in self.masks.values()]

    def gradient(self, loss, of=None):
        parts = torch.autograd.grad(loss, list((of or self.model).parameters()), create_graph=True)
        return torch.cat([it.flatten() for it in parts])


def coral(a, b):
    return (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()


def mmd(a, b, gammas=GAMMAS):
    def kernel(u, v):
        return sum((-gamma * (u[:, None] - v).square().sum(2)).exp().mean() for gamma in gammas)

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def irm_penalty(p):
    scale = torch.tensor(1.0, requires_grad=True)

    def slope(o, y):
        return torch.autograd.grad(F.cross_entropy(scale * o, y), scale, create_graph=True)[0]

    return mean(
        slope(o[::2], y[::2]) * slope(o[1::2], y[1::2]) for o, y in zip(p.parts(p.o), p.parts(p.y), strict=True)
    )


# Each of these gives the objective at step t, from a pass and a dictionary that lasts for the run.


def group_dro(p, t, state):
    q = state.get("q", torch.ones(state["n_domains"]))
    q[list(p.masks)] *= (0.3 * p.by_domain.detach()).exp()
    state["q"] = q / q.sum()
    return state["q"][list(p.masks)] @ p.by_domain


def irm(p, t, state):
    return p.by_domain.mean() + (1 if t < 3 else 0.4) * irm_penalty(p)


def ib_irm(p, t, state):
    return irm(p, t, state) + (0 if t < 5 else 0.7) * mean(z.var(0).mean() for z in p.parts(p.z))


def vrex(p, t, state):
    return p.by_domain.mean() + (1 if t < 3 else 2.5) * p.by_domain.var(correction=0)


def eqrm(p, t, state):
    if t < 3:
        return p.by_domain.mean()
    h = 1.06 * p.by_domain.std() * len(p.masks) ** -0.2
    low, high = (it + h * stats.norm.ppf(0.3) for it in (p.by_domain.min(), p.by_domain.max()))
    density = stats.norm(p.by_domain.detach().numpy(), h.item())
    quantile = optimize.brentq(lambda u: density.cdf(u).mean() - 0.3, low.item(), high.item(), xtol=1e-14)
    return low + ((quantile - low) / (high - low)).detach() * (high - low)


def rdm(p, t, state):
    worst = p.parts(p.rows)[p.by_domain.argmax()]
    penalty = 0.6 * mmd(worst[:, None], p.rows[:, None], [1e-4, *GAMMAS]) + 0.2 * (worst.var() + p.rows.var())
    return p.by_domain.mean() + (t >= 3) * penalty


def fishr(p, t, state):
    gradients = torch.stack([p.gradient(loss, p.model.classifier) for loss in p.rows])
    for e, mask in p.masks.items():
        state[e] = 0.6 * state.get(e, torch.zeros(())).detach() + 0.4 * gradients[mask].var(0, correction=0)
    u = torch.stack([state[e] / 0.4 for e in p.masks])
    return p.rows.mean() + (t >= 3) * 2.5 * (u - u.mean(0)).square().mean()


def iga(p, t, state):
    gradients = torch.stack([p.gradient(loss) for loss in p.by_domain])
    return p.by_domain.mean() + 0.05 * (gradients - gradients.mean(0)).square().sum()


def paired(distance):
    def objective(p, t, state):
        return p.rows.mean() + 0.3 * mean(itertools.starmap(distance, itertools.combinations(p.parts(p.z), 2)))

    return objective


def cond_cad(p, t, state):
    closeness, logs = (p.z @ p.z.T / 0.8).exp(), []
    for i in range(len(p.y)):
        candidates = (p.y == p.y[i]) & (torch.arange(len(p.y)) != i)
        if (foreign := candidates & (p.g != p.g[i])).any():
            logs.append((closeness[i, foreign].sum() / closeness[i, candidates].sum()).log())
    return p.rows.mean() - 0.03 * 0.8 / 0.07 * mean(logs)


def miro(p, t, state):
    variance = 0.1  # it stays there, as its learning rate is 0
    drift = p.z - state["first"].featurizer(state["x"]).detach()
    return p.rows.mean() + 0.3 * (drift.square() / variance + np.log(variance)).mean() / 2


def focal(p, t, state):
    return ((1 - (-p.rows).exp()) ** 0.5 * p.rows).mean()


def ldam(p, t, state):
    margins = 0.3 * (state["counts"].min() / state["counts"]) ** 0.25
    return F.cross_entropy(2 * (p.o - margins * F.one_hot(p.y, N_CLASSES)), p.y)


AT_3, SLOWER = {"anneal_steps": 3}, {"anneal_steps": 3, "lr_after": 0.02}
OBJECTIVES = {
    "groupDRO": (group_dro, {"eta": 0.3}),
    "IRM": (irm, AT_3 | {"penalty_weight": 0.4}),
    "IB_IRM": (ib_irm, AT_3 | {"penalty_weight": 0.4, "ib_weight": 0.7, "ib_anneal_steps": 5}),
    "VREx": (vrex, AT_3 | {"penalty_weight": 2.5}),
    "EQRM": (eqrm, SLOWER | {"quantile": 0.3}),
    "RDM": (rdm, SLOWER | {"penalty_weight": 0.6, "variance_weight": 0.2}),
    "Fishr": (fishr, AT_3 | {"penalty_weight": 2.5, "ema": 0.6}),
    "IGA": (iga, {"penalty_weight": 0.05}),
    "deepCORAL": (paired(coral), {"penalty_weight": 0.3}),
    "MMD": (paired(mmd), {"penalty_weight": 0.3}),
    "CondCAD": (cond_cad, {"penalty_weight": 0.03, "temperature": 0.8}),
    "MIRO": (miro, {"penalty_weight": 0.3, "lr_mult": 0}),
    "Focal": (focal, {"gamma": 0.5}),
    "LDAM": (ldam, {"max_margin": 0.3, "scale": 2}),
}


def assert_same(ours, theirs):
    torch.testing.assert_close(flat(ours), flat(theirs), atol=1e-9, rtol=0)


@pytest.mark.parametrize("n_domains", SIZES)
@pytest.mark.parametrize("name", OBJECTIVES)
def test_objectives(name, n_domains):
    objective, hparams = OBJECTIVES[name]
    algorithm, model, batches = started(name, n_domains, **hparams)
    counts = algorithm.context.train.y.bincount().double()
    optimizer, state = sgd(model), {"n_domains": n_domains, "counts": counts, "first": copy.deepcopy(model)}
    for t, batch in enumerate(batches):
        if t in (hparams.get("anneal_steps"), hparams.get("ib_anneal_steps")):
            optimizer = sgd(model, lr=hparams.get("lr_after", LR))
        state["x"] = batch.x
        descend(optimizer, expected := objective(Pass(model, batch), t, state))
        assert algorithm.update(batch)["objective"].item() == pytest.approx(expected.item(), abs=1e-9)
    assert_same(algorithm.model, model)


@pytest.mark.parametrize(("k", "order"), [(1, "MDMDMDMD"), (2, "DMDDMDDM"), (3, "DDMDDDMD")])
@pytest.mark.parametrize(("name", "mode"), [("DANN", {"mode": "alternating"}), ("CDANN", {}), ("ADRMX", {})])
def test_the_model_and_the_discriminator_take_turns_in_domainbeds_order(name, mode, k, order):
    algorithm, _, batches = started(name, 2, disc_steps=k, disc_width=8, disc_depth=2, **mode)
    networks, moved = {"M": algorithm.model, "D": algorithm.discriminator}, ""
    for _ in order:
        before = {letter: flat(network) for letter, network in networks.items()}
        algorithm.update(batches[0])
        moved += "".join(letter for letter in networks if not torch.equal(before[letter], flat(networks[letter])))
    assert moved == order


@pytest.mark.parametrize("name", ["DANN", "CDANN"])
def test_alternating_with_a_rate_and_a_decay_for_each_side(name):
    hparams = {"penalty_weight": 0.3, "grad_penalty": 0.2, "disc_steps": 2, "disc_lr": 0.02, "disc_weight_decay": 0.1}
    algorithm, model, batches = started(
        name, 5, disc_width=8, **hparams, **{"mode": "alternating"} if name == "DANN" else {}
    )
    critic = copy.deepcopy(algorithm.discriminator)
    embedding = [copy.deepcopy(algorithm.class_embedding)] if name == "CDANN" else []
    of_model, of_critic = sgd(model), sgd(critic, *embedding, lr=0.02, decay=0.1)
    for t, batch in enumerate(batches):
        p = Pass(model, batch)
        u = p.z + sum(it(p.y) for it in embedding)
        rows = F.cross_entropy(critic(u), p.g, reduction="none")
        q = mean(rows[p.y == k].mean() for k in p.y.unique()) if embedding else rows.mean()
        q = q + 0.2 * torch.autograd.grad(rows.sum(), u, create_graph=True)[0].square().sum(1).mean()
        if t in (1, 4):
            descend(of_model, p.rows.mean() - 0.3 * q)
        else:
            descend(of_critic, q)
        algorithm.update(batch)
    assert_same(algorithm.model, model)
    assert_same(algorithm.discriminator, critic)


def test_reversal_with_a_rate_for_each_network():
    rates = {"featurizer_lr": 0.01, "classifier_lr": 0.03, "disc_lr": 0.07}
    algorithm, model, batches = started("DANN", 5, penalty_weight=0.3, reversal_width=8, **rates)
    critic = copy.deepcopy(algorithm.discriminator)
    optimizers = sgd(model.featurizer, lr=0.01), sgd(model.classifier, lr=0.03), sgd(critic, lr=0.07)
    for batch in batches:
        p = Pass(model, batch)
        z = p.z.clone()
        z.register_hook(torch.neg)
        (p.rows.mean() + 0.3 * F.cross_entropy(critic(z), p.g)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        algorithm.update(batch)
    assert_same(algorithm.model, model)
    assert_same(algorithm.discriminator, critic)


@pytest.mark.parametrize("n_domains", SIZES)
@pytest.mark.parametrize(("name", "hparams"), [("ANDMask", {"tau": 0.6}), ("SANDMask", {"tau": 0.3, "k": 0.001})])
def test_masks(name, hparams, n_domains):
    algorithm, model, batches = started(name, n_domains, **hparams)
    optimizer = sgd(model)
    for batch in batches:
        losses = Pass(model, batch).by_domain
        for parameter in model.parameters():
            each = torch.stack([torch.autograd.grad(loss, parameter, retain_graph=True)[0] for loss in losses])
            agreement = each.sign().mean(0).abs()
            soft = (0.001 * (agreement - 0.3) / each.var(0)).tanh().clamp(min=0)
            mask = soft if name == "SANDMask" else (agreement > 0.59).double()
            parameter.grad = mask * each.mean(0) / (1e-10 + mask.mean())
        optimizer.step()
        algorithm.update(batch)
    assert_same(algorithm.model, model)


def test_fish_keeps_its_momentum_and_goes_part_of_the_way():
    algorithm, model, batches = started("Fish", 5, meta_lr=0.2)
    optimizer = sgd(model)
    for batch in batches:
        before = copy.deepcopy(model)
        for place in range(len(batch.metadata[:, 0].unique())):
            descend(optimizer, Pass(model, batch).by_domain[place])
        for now, then in zip(model.parameters(), before.parameters(), strict=True):
            now.data = then.data + 0.2 * (now.data - then.data)
        algorithm.update(batch)
    assert_same(algorithm.model, model)


def test_mldg_deals_the_domains_set_aside_in_turn():
    algorithm, model, batches = started("MLDG", 5, beta=0.4, n_meta_test=2)
    algorithm.draws.shuffled = lambda name, domains: domains[::-1]
    optimizer = sgd(model)
    for batch in batches:
        p, total = Pass(model, batch), 0
        for i, j in zip(sorted(p.masks)[:1:-1], [1, 0, 1], strict=False):
            n, trial = min(p.masks[i].sum(), p.masks[j].sum()), copy.deepcopy(model)
            descend(sgd(trial), Pass(trial, batch).rows[p.masks[i]][:n].mean())
            after = Pass(trial, batch)
            total += p.gradient(p.rows[p.masks[i]][:n].mean()) + 0.4 * after.gradient(after.rows[p.masks[j]][:n].mean())
        descend(optimizer, torch.nn.utils.parameters_to_vector(model.parameters()) @ total.detach() / len(p.masks))
        algorithm.update(batch)
    assert_same(algorithm.model, model)


def test_erm_plus_plus_has_its_own_first_rate_and_averages_from_its_step():
    algorithm, model, batches = started("ERMPlusPlus", 2, linear_steps=2, linear_lr=0.2, average_from=4)
    model.requires_grad_()
    first, later, weights = sgd(model.classifier, lr=0.2), sgd(model), []
    for t, batch in enumerate(batches):
        descend(first if t < 2 else later, Pass(model, batch).rows.mean())
        weights.append(flat(model))
        algorithm.update(batch)
        torch.testing.assert_close(flat(algorithm.model), mean(weights[3:] or weights[-1:]), atol=1e-9, rtol=0)


def test_urm_with_relu_and_a_rate_for_the_discriminator():
    algorithm, model, batches = started("URM", 2, penalty_weight=0.3, output="relu", disc_lr=0.02, disc_width=5)
    critic, drawn, take = copy.deepcopy(algorithm.discriminator), [], algorithm.draws.take
    algorithm.draws.take = lambda *arguments: drawn.append(take(*arguments)) or drawn[-1]
    of_model, of_critic = sgd(model), sgd(critic, lr=0.02)

    def loss(z, target):
        return F.binary_cross_entropy_with_logits(critic(z), torch.full((len(z), 1), target))

    for batch in batches:
        algorithm.update(batch)
        p = Pass(model, batch)
        descend(of_model, p.rows.mean() + 0.3 * loss(p.z, 1.0))
        descend(of_critic, loss(drawn[-1], 1.0) + 0.3 * loss(p.z.detach(), 0.0))
    assert stats.kstest(torch.cat(drawn).flatten(), "uniform").pvalue > 0.01
    assert_same(algorithm.model, model)
    assert_same(algorithm.discriminator, critic)


def test_adrmx_divides_its_remix_by_the_classes():
    algorithm, _, batches = started("ADRMX", 5, disc_steps=1, disc_width=8, disc_depth=2)
    before, drawn, take = copy.deepcopy([algorithm.model, algorithm.domain_featurizer]), [], algorithm.draws.take
    algorithm.draws.take = lambda *arguments: drawn.append(take(*arguments)) or drawn[-1]
    found = algorithm.update(batches[0])["remix_loss"]
    p, d = Pass(before[0], batches[0]), before[1](batches[0].x)
    assert [p.y[pair].tolist() for pair in drawn[0]] == [[k, k] for k in range(N_CLASSES) if (p.y == k).sum() > 1]
    losses = [F.cross_entropy(before[0].classifier(p.z[a] - d[a] + d[b]), p.y[a]) for a, b in drawn[0]]
    assert found.item() == pytest.approx(sum(losses).item() / N_CLASSES)
