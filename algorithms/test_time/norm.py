from shiftzoo.algorithms import Config, Model, Needs
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.network import NetworkAdapter
from shiftzoo.algorithms.test_time.norm_layers import batch_norms, how_to_get_them, measure_statistics
from shiftzoo.core.errors import UserError


class Norm(NetworkAdapter):
    """Give every BatchNorm layer the mean and the variance of the new domain.

    No weight changes. It assumes that the classes are about as common as they were in training.

    Differences: the statistics are averaged over shuffled batches and then fixed, where the paper uses each test
    batch's own. So a row's prediction does not depend on the rows beside it.

    Paper: Tent: Fully Test-Time Adaptation by Entropy Minimization, https://arxiv.org/abs/2006.10726, where it is a
    baseline.
    """

    paper = "Wang et al. 2021"
    needs = Needs(classification=True, norm_layers="BatchNorm")

    def check_network(self, model: Model, config: Config) -> None:
        if not batch_norms(model):
            raise UserError(f"{self.name} needs BatchNorm layers, and this model has none. {how_to_get_them(config)}")

    def change(self, model: Model, domain: NewDomain) -> list[str]:
        return measure_statistics(model, domain.batches(self.adapt_batch_size))
