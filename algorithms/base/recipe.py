"""An algorithm that is yet to be built: its class, its hyperparameters, and whatever it wraps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shiftzoo.algorithms.base.needs import SAMPLERS, Needs
from shiftzoo.config import Config, checked
from shiftzoo.core import hparams
from shiftzoo.core.errors import warn
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.samplers import Sampler
from shiftzoo.evaluation.losses import Metric
from shiftzoo.models.networks import Model


@dataclass(frozen=True)
class Recipe:
    """An algorithm's class `kind`, its `hparams` by name, and for a wrapper the recipe `base` of what it wraps."""

    kind: type[Any]
    hparams: Mapping[str, Any] = field(default_factory=dict)
    base: "Recipe | None" = None

    def layers(self) -> Iterator["Recipe"]:
        """Itself, and then what it wraps."""
        yield self
        if self.base is not None:
            yield from self.base.layers()

    @property
    def core(self) -> "Recipe":
        """The innermost recipe, which wraps nothing."""
        return self if self.base is None else self.base.core

    def needs(self) -> Needs:
        """The needs of all its layers together."""
        defaults = {name: spec.default for name, spec in hparams.declared(self.kind).items()}
        own: Needs = self.kind.needs_with(defaults | hparams.choose(self.kind, self.hparams))
        return own if self.base is None else self.kind.needs_around(own, self.base.needs())

    def defaults(self) -> dict[str, Any]:
        """Its own defaults for the settings of a run."""
        found = dict(SAMPLERS[self.needs().sampler])
        for layer in reversed(list(self.layers())):
            found |= checked(layer.kind.defaults, f"{layer.kind.name}.defaults")
        return found

    def under(self, protocol: str | None, searching: bool = False) -> "Recipe":
        """With the protocol's own value for each hyperparameter that is not set, nor drawn if it is `searching`."""
        own = {
            name: spec.protocols[protocol]
            for name, spec in hparams.declared(self.kind).items()
            if protocol is not None and protocol in spec.protocols and not (searching and spec.search)
        }
        return Recipe(self.kind, own | dict(self.hparams), self.base and self.base.under(protocol, searching))

    def resolved(self, n_steps: int, lr: float, small: bool = False) -> "Recipe":
        """With every hyperparameter filled in, each scaled to the steps that its own layer will take."""
        values = hparams.resolve(self.kind, self.hparams, n_steps, lr, small)
        for name, spec in hparams.declared(self.kind).items():
            if spec.unit == "steps" and values.get(name, 0) >= n_steps:
                warn(
                    f"{name} is {values[name]}, but {self.kind.name} has only {n_steps} steps, so it will never "
                    "switch. Lower it, or leave it out to have it scaled to the run."
                )
        base = self.base.resolved(self.kind.base_steps(values, n_steps), lr, small) if self.base else None
        return Recipe(self.kind, values, base)

    def drawn(self, seed: int, n_steps: int, lr: float, small: bool = False) -> "Recipe":
        """One trial of a random search over the hyperparameters that are not set."""
        values = hparams.draw(self.kind, seed, n_steps, lr, self.hparams, small)
        resolved = hparams.resolve(self.kind, values, n_steps, lr, small)
        base = self.base.drawn(seed, self.kind.base_steps(resolved, n_steps), lr, small) if self.base else None
        return Recipe(self.kind, values, base)

    def build(
        self, config: Config, model: Model, grouper: Grouper, loss: Metric, metric: Metric | None, n_steps: int
    ) -> Any:
        """An instance of `kind` for `n_steps` steps, on the model's device. The arguments are `GroupAlgorithm`'s."""
        context = replace(config.context, base=self.base)
        if self.base is None:
            Sampler.of(config).check(int((context.group_counts(grouper) > 0).sum()))
        config = replace(config, hparams=dict(self.hparams), context=context)
        algorithm = self.kind(config, model, grouper, loss, metric, n_steps)
        return algorithm.to(algorithm.device)
