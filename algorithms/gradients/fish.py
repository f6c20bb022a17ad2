from torch import Tensor

from shiftzoo.algorithms import Choice, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.groups import masked_mean, members_of
from shiftzoo.data.batch import Batch


class Fish(SingleModelAlgorithm):
    """Step on each domain in turn, then go only part of the way there, which favours gradients that agree.

    The weights, and BatchNorm's statistics, move `meta_lr` of the way to where those steps led. The optimizer's
    moments carry over from batch to batch.

    Differences: like DomainBed it visits the domains in ascending order; `shuffle` gives the paper's random one.
    """

    paper = "Shi et al. 2022"
    needs = Needs(groups="domains", sampler="groups")
    accumulates = False

    meta_lr = hparam(0.5, "the share of the way", valid="(0, 1]", search=Choice(0.05, 0.1, 0.5))
    shuffle = hparam(False, "visit the domains in a new order on every batch")

    def process_batch(self, batch: Batch) -> Results:
        return self.process_for_log(batch) if self.training else super().process_batch(batch)

    def objective(self, results: Results) -> Tensor:
        return masked_mean(*self.group_losses(results))

    def _update(self, results: Results) -> None:
        members = members_of(results["g"])
        state = [*self.model.parameters(), *self.model.buffers()]
        start = {tensor: tensor.detach().clone() for tensor in state if tensor.is_floating_point()}
        for domain in self.draws.shuffled("order", list(members)) if self.shuffle else members:
            loss = results["objective"] = self.loss_on(results["batch"], members[domain])
            loss.backward()
            stepped = self.apply_gradients(self.steppers.values())
        if stepped:
            for tensor, before in start.items():
                tensor.detach().lerp_(before, 1 - self.meta_lr)
            self.step_schedulers(is_epoch=False)
