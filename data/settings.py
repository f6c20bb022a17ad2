"""The settings of reading a dataset, splitting it, and drawing its batches."""

from dataclasses import dataclass
from typing import Any

from shiftzoo.core.settings import POSITIVE, CommonSettings, setting


@dataclass(frozen=True, kw_only=True)
class DataSettings(CommonSettings):
    """Which data, how its files are read, and how its rows are split."""

    dataset: str = setting(
        "colored_digits", "data", "a name from `shiftzoo list datasets`, table files, or a folder", free=True
    )
    more_files: list[str] = setting(
        [], "data", "more files of the same table; they may also follow --dataset", free=True
    )
    root_dir: str = setting("datasets", "data", "the folder that holds a folder for each dataset", free=True)
    download: bool = setting(False, "data", "fetch missing files into --root_dir", free=True)
    dataset_kwargs: dict[str, Any] = setting({}, "data", "options of the dataset")
    target: str | None = setting(None, "data", "the column to predict")
    positive: str | None = setting(
        None, "data", "the class of interest, of two; otherwise the one that reads as yes, or else the rarer"
    )
    labels: list[str] = setting([], "data", "several yes/no columns to predict instead, which may have gaps")
    skip_missing_targets: bool = setting(False, "data", "pass over the rows that have no target, and count them")
    true_values: list[str] = setting([], "data", "codes such as -999, or a class such as NA, that mark no gap")
    domain: str | None = setting(None, "data", "the column that names each row's domain")
    domain_bands: int | None = setting(None, "data", "cut a numeric --domain into this many bands", "[2, 1000]")
    weight: str | None = setting(None, "data", "the column of each row's weight, in training and in scores")
    report_by: list[str] = setting([], "data", "the groups to report, such as sex,y race,y; they may overlap")
    drop: list[str] = setting([], "data", "columns that the model must not see")
    categorical: list[str] = setting([], "data", "columns to read as categories although they hold numbers")
    not_ids: list[str] = setting([], "data", "columns that are ordinary inputs although they look like ids")
    text: list[str] = setting([], "data", "columns to read as free text")
    image: str | None = setting(None, "data", "the column that holds the paths of images")
    impute: str = setting(
        "mean", "data", "fill in a missing number by its column's mean, or from the rest of its row", ("mean", "em")
    )
    task: str | None = setting(
        None, "data", "what the target is; inferred if not given", ("classification", "regression")
    )

    columns: list[str] = setting([], "reading a table", "the names of the columns, for a file with no header")
    header_line: int | None = setting(None, "reading a table", "the line that names the columns", POSITIVE)
    sheet: str | None = setting(None, "reading a table", "the sheet of a workbook")
    separator: str | None = setting(None, "reading a table", "the character between values, or tab")
    encoding: str | None = setting(None, "reading a table", "the encoding of a text file, such as cp1251")
    decimal: str | None = setting(None, "reading a table", "the decimal mark", (".", ","))
    date_order: str | None = setting(None, "reading a table", "the order in dates like 01/02/2025", ("dmy", "mdy"))
    missing_values: list[str] = setting([], "reading a table", "more spellings of a missing value, such as -999")
    match_case: bool = setting(False, "reading a table", "keep apart values that differ only in case or spacing")

    target_resolution: list[int] | None = setting(
        None, "images and text", "the height and width that images get; otherwise the model's own", "[1, 4096]"
    )
    resize_scale: float | None = setting(
        None,
        "images and text",
        "take an image's central square, enlarged by this factor, instead of stretching it",
        "[1, 100]",
    )
    pixel_range: list[float] | None = setting(
        None, "images and text", "the pixel values that are black and white; otherwise from the training images"
    )
    folder_levels: list[str] = setting(
        [],
        "images and text",
        "what each level of an image folder names, from the top",
        ("domain", "split", "class", "other"),
    )
    mirror_images: bool | None = setting(
        None, "images and text", "let augmentation mirror image files; otherwise only in named datasets and protocols"
    )
    max_token_length: int | None = setting(
        None, "images and text", "cut texts after this many tokens; otherwise 256", "[2, 100000]"
    )

    protocol: str | None = setting(
        None,
        "splits",
        "split, train and select as a published benchmark does; the last two are Wild-Time's",
        ("domainbed", "subpopbench", "eval_fix", "eval_stream"),
    )
    horizon: int | None = setting(None, "splits", "with Wild-Time's protocols, test on this many later times", POSITIVE)
    train_domains: list[str] | None = setting(None, "splits", "train on these domains alone, and test on the others")
    test_domains: list[str] | None = setting(None, "splits", "the domains to hold out for testing; with no value, none")
    val_domains: list[str] | None = setting(
        None, "splits", "the domains to hold out for validation; otherwise a share of each training domain"
    )
    time: str | None = setting(None, "splits", "a column of dates or numbers; the latest rows are held out")
    val_from: str | None = setting(None, "splits", "the --time at which the validation rows begin")
    test_from: str | None = setting(None, "splits", "the --time at which the test rows begin")
    val_at_random: bool = setting(
        False, "splits", "with --time, validate on rows of every time, to train on the latest"
    )
    split_column: str | None = setting(None, "splits", "a column that says train, val or test")
    keep_together: str | None = setting(None, "splits", "a column, such as a patient's id, whose rows share a split")
    val_share: float = setting(0.15, "splits", "the share of rows for validation", "(0, 1)")
    test_share: float = setting(0.15, "splits", "the share for test, or for id_test if domains are held out", "[0, 1)")
    split_scheme: str | None = setting(None, "splits", "the split scheme of a WILDS dataset")
    version: str | None = setting(None, "splits", "the version of a WILDS dataset")
    unlabeled_version: str | None = setting(None, "splits", "the version of its unlabeled part")
    split_seed: int = setting(0, "splits", "the seed of the random splits, which --seed leaves alone", "[0, inf)")
    frac: float = setting(1.0, "splits", "the share of each split to keep, for quick trials", "(0, 1]")

    n_folds: int = setting(4, "folds", "the most folds that the rows outside the test splits are cut into", "[2, 100]")
    folds_of: str = setting(
        "domains", "folds", "hold out whole domains, or later rows with --time; or rows at random", ("domains", "rows")
    )
    fold: int | None = setting(
        None, "folds", "hold out this fold, from 1, as ood_val; with 0, train on val's rows too", "[0, 100]"
    )
    fold_rows: int | None = setting(None, "folds", "cut the folds from a sample of this many rows", "[100, inf)")

    is_benchmark: bool = False
    """Set while a benchmark's table is read, whose columns are known. It is not a setting, and is never saved."""

    @property
    def judges_columns(self) -> bool:
        """Whether ids, codes for gaps, time zones and centuries are worked out from a table's values."""
        return self.rules_version >= 3 and not self.is_benchmark

    @property
    def method_protocol(self) -> str | None:
        """The protocol whose benchmark gives the methods their own defaults and search ranges."""
        return self.protocol if self.rules_version >= 3 else None

    @property
    def has_target(self) -> bool:
        """Whether `target` or `labels` names what to predict."""
        return self.target is not None or bool(self.labels)

    @property
    def tests_on_domains(self) -> bool:
        """Whether the test rows are whole domains."""
        return bool(self.test_domains or self.train_domains)


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    """Which rows go into a batch, and how they are augmented."""

    batch_size: int = setting(64, "batches", "rows in a training batch", POSITIVE)
    eval_batch_size: int = setting(512, "batches", "rows in an evaluation batch", POSITIVE)
    train_loader: str = setting(
        "standard", "batches", "draw rows singly, or a few groups at a time", ("standard", "group")
    )
    uniform_over_groups: bool = setting(False, "batches", "draw every group equally often, whatever its size")
    subsample_groups: bool = setting(False, "batches", "train on as many rows of each group as the smallest has")
    n_groups_per_batch: int | None = setting(
        None, "batches", "groups in a batch of the group loader; otherwise all of them, up to 8", POSITIVE
    )
    distinct_groups: bool | None = setting(None, "batches", "never draw a group twice for a batch of the group loader")
    additional_train_transform: str | None = setting(
        None,
        "batches",
        "augment training rows weakly or strongly, or jitter images' colours as DomainBed does",
        ("none", "weak", "randaugment", "jitter", "crop_and_jitter"),
    )
    randaugment_n: int = setting(2, "batches", "operations in a strong view of an image", "[0, 100]")
    unlabeled_batch_size: int | None = setting(
        None, "batches", "unlabeled rows in a batch; otherwise --batch_size", POSITIVE
    )
    unlabeled_n_groups_per_batch: int | None = setting(
        None, "batches", "draw unlabeled rows from this many groups at a time", POSITIVE
    )
