"""`--model zero_shot`."""

from shiftzoo.core.errors import UserError
from shiftzoo.core.hparams import hparam
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.io.hub import at_revision
from shiftzoo.data.io.images import Images
from shiftzoo.learners.arrays import Arrays, fitted_classes
from shiftzoo.learners.table import TableLearner
from shiftzoo.learners.table_scores import TableSetup
from shiftzoo.models.zero_shot import zero_shot_head
from shiftzoo.predictors.base import State
from shiftzoo.predictors.zero_shot import ZeroShotPredictor


class ZeroShot(TableLearner):
    """No training: an image gets the class whose name is nearest, by a --featurizer such as SigLIP or CLIP."""

    name, title = "zero_shot", "zero-shot"
    predictor = ZeroShotPredictor
    tasks = ("classification",)
    is_baseline = False

    prompts: list[str] = hparam([], "texts that describe a class, each with {} for its name")
    class_names: list[str] = hparam([], "the names to use, in the order of the data's classes")

    @classmethod
    def short_list(cls, dataset: Dataset) -> list[str]:
        return []

    def prepare(self, dataset: Dataset) -> TableSetup:
        if self.config.featurizer is None or not isinstance(dataset.splits["train"].store, Images):
            raise UserError("--model zero_shot needs image files, and --featurizer google/siglip-base-patch16-224.")
        if self.config.algorithm != "ERM":
            raise UserError(f"--model zero_shot does not train, so {self.config.algorithm} has no part. Leave it out.")
        name = at_revision(self.config.featurizer, self.config.revisions)
        self._head = zero_shot_head(name, dataset.fields.get(LABEL), self.class_names, self.prompts)
        self._classes = fitted_classes(dataset)
        return super().prepare(dataset)

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        return {"weight": self._head.weight[self._classes], "projection": self._head.projection}
