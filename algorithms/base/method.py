"""What every method declares in its class body, whether it trains a model or adapts a trained one."""

from collections.abc import Mapping
from typing import Any, ClassVar

from shiftzoo.algorithms.base.needs import Needs
from shiftzoo.algorithms.base.registry import register as register_algorithm
from shiftzoo.core import hparams
from shiftzoo.core.errors import UserError


class Method:
    """Anything that `--algorithm` can name.

    Defining a subclass registers it under its name, unless that starts with an underscore or the class is defined with
    `register=False`. An instance gets each hyperparameter as an attribute.
    """

    name: ClassVar[str]
    """Its name in `--algorithm`; by default that of the class."""
    aliases: ClassVar[tuple[str, ...]]
    paper: ClassVar[str]
    """Authors and year, for listings."""
    needs = Needs()
    """What it requires of the data, the batches and the model."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for settings of the run."""
    stackable: ClassVar[bool | None]
    """True promises that it can be stacked, False forbids that, and otherwise it is tried. It is not inherited."""

    def __init_subclass__(cls, register: bool = True) -> None:
        super().__init_subclass__()
        own = vars(cls)
        aliases = own.get("aliases", ())
        cls.name, cls.paper = own.get("name", cls.__name__), own.get("paper", "")
        cls.stackable = own.get("stackable")
        cls.aliases = (aliases,) if isinstance(aliases, str) else tuple(aliases)
        for base in cls.__mro__[1:]:
            for name in hparams.declared(cls).keys() - hparams.declared(base).keys():
                if hasattr(base, name) or name in vars(base).get("__annotations__", {}):
                    raise UserError(f"{cls.name}'s hyperparameter '{name}' hides {base.__name__}.{name}. Rename it.")
        if register and not cls.name.startswith("_"):
            register_algorithm(cls)

    @classmethod
    def needs_with(cls, hparams: Mapping[str, Any]) -> Needs:
        """The needs, given the hyperparameters by name. Step counts and rates among them may not be scaled yet."""
        return cls.needs

    def _set_hparams(self, given: Mapping[str, Any], n_steps: int, lr: float) -> None:
        """Make each hyperparameter an attribute, and settle the needs. `hparam_values` holds those that act."""
        self.hparam_values = hparams.resolve(type(self), given, n_steps, lr)
        values = {name: spec.default for name, spec in hparams.declared(type(self)).items()} | self.hparam_values
        vars(self).update(values)
        self.needs = self.needs_with(values)
