"""What `evaluate` and `adapt` both begin with: a model, some new rows, and perhaps the run's source."""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.io.files import OPTIONS
from shiftzoo.monitoring.chunks import Chunk, chunks_of, paths_in
from shiftzoo.monitoring.observed import Sample
from shiftzoo.monitoring.roles import Roles
from shiftzoo.monitoring.source import Source, read_source
from shiftzoo.options import RowOptions
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.stored_reference import stored_reference
from shiftzoo.runs.folder import RunFolder


@dataclass(frozen=True)
class Deployed:
    """A model, with what is known of its past."""

    path: Path
    """Its run's folder, or the table that stands in for one."""
    predictor: Predictor
    reference: Reference
    record: dict[str, Any]
    """The contents of a run's `config.json`."""
    held_out: Sample | None = None
    """For a table, the reference's held-out rows with their inputs' signals."""

    @property
    def is_table(self) -> bool:
        """Whether a table stands in for its run."""
        return self.held_out is not None

    @classmethod
    def of_run(cls, path: Path, predictor: Predictor) -> "Deployed":
        """The run in the folder `path`, whose predictor this is."""
        return cls(path, predictor, stored_reference(path, predictor), RunFolder(path).stored_config() or {})


@dataclass(frozen=True)
class Inquiry:
    """`data` and the source are paths, DataFrames, arrays or torch Datasets. `y` and `groups` go with the latter."""

    model: Deployed
    data: Any
    reading: Config
    options: RowOptions
    y: Any = None
    groups: Any = None
    source_y: Any = None

    @property
    def predictor(self) -> Predictor:
        """That of the model."""
        return self.model.predictor

    @property
    def roles(self) -> Roles:
        """Those of the new rows' columns."""
        return Roles.of(self.predictor, self.options)

    @property
    def name(self) -> str:
        """The new rows' path, if they have one."""
        return ", ".join(paths_in(self.data)) or FROM_PYTHON

    @property
    def source_name(self) -> str | None:
        """The source's path, if it has one."""
        return os.fspath(self.options.source) if isinstance(self.options.source, str | os.PathLike) else None

    @property
    def is_of_image_folder(self) -> bool:
        """Whether the new rows are the images in a folder."""
        return (
            any(fitted.kind == "image" for fitted in self.predictor.dataset.preprocessing) and Path(self.name).is_dir()
        )

    def chunks(self) -> Iterator[Chunk]:
        """The new rows."""
        return chunks_of(self.predictor, self.data, self.roles, self.reading, self.y, self.groups)

    def source_and_reference(self) -> tuple[Source | None, Reference]:
        """The run's own rows, if `source` is given, and its reference."""
        reference, config = self.model.reference, self.predictor.config
        if self.options.source is None:
            if self.source_y is not None:
                raise UserError("source_y has the labels of source. Give that too, or leave it out.")
            return None, reference
        # The source is read as it was in training, unless that was not from a file of the user's.
        as_trained = Config(**{name: getattr(config if config.has_target else self.reading, name) for name in OPTIONS})
        roles = Roles.of(self.predictor, RowOptions(target=None if config.has_target else self.options.target))
        roles = dataclasses.replace(roles, true_values=None)
        chunks = chunks_of(self.predictor, self.options.source, roles, as_trained, self.source_y)
        return read_source(self.predictor, reference, chunks, roles)
