"""The base of predictors that change the outputs of another."""

from functools import cached_property
from typing import Any, Self

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Rows
from shiftzoo.predictors.base import Predictor, predictor_class
from shiftzoo.predictors.encoder import Encoder


class WrapperPredictor(Predictor):
    """Its state has `inner`: the `kind` and `state` of the predictor inside, whose settings and schema it shares."""

    @classmethod
    def around(cls, inner: Predictor, **state: Any) -> Self:
        """One with `inner` inside, and this `state` of its own."""
        wrapper = cls.like(inner, {"inner": {"kind": inner.kind, "state": inner.state}, **state})
        vars(wrapper)["inner"] = inner
        return wrapper

    @cached_property
    def inner(self) -> Predictor:
        """The predictor inside."""
        settings, schema, _, device, model = self._arguments
        kind = predictor_class(self.state["inner"]["kind"], settings["plugin"])
        return kind(settings, schema, self.state["inner"]["state"], device, model)

    @cached_property
    def encoder(self) -> Encoder:
        return self.inner.encoder

    @property
    def domain_columns(self) -> list[str]:
        return self.inner.domain_columns

    def features(self, rows: Rows) -> Floats:
        return self.inner.features(rows)

    def use_float64(self) -> None:
        self.inner.use_float64()


def innermost(predictor: Predictor) -> Predictor:
    """The trained model inside any wrappers."""
    return innermost(predictor.inner) if isinstance(predictor, WrapperPredictor) else predictor
