"""Folders of images, tables of paths, and pretrained networks. The networks here are tiny ones with random weights."""

import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import (
    assert_same_predictions,
    assert_same_run,
    last_weights,
    read_json,
    read_rows,
    write_image_model,
    write_images,
    write_patients,
    write_reviews,
    write_text_model,
)
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.data.augment import ImageViews
from shiftzoo.data.io import images
from shiftzoo.models import catalog

PICTURES = "--dataset pictures --test_domains night --batch_size 8 --device cpu --n_threads 1"
REVIEWS = "--dataset reviews.csv --target mood --domain shop --test_domains C --batch_size 8 --device cpu --n_threads 1"


def pixels(image, name="a.png", size=(2, 4), zoom=None, **options):
    image.save(name, **options)
    return torch.from_numpy(images.image_files([Path(name)]).resized(size, zoom).read(np.array([0]))[0])


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("L", (4, 2), 51), [0.2] * 3),
        (Image.new("I;16", (4, 2), 13107), [0.2] * 3),
        (Image.new("RGBA", (4, 2), (0, 0, 0, 0)), [1, 1, 1]),
        (Image.new("RGBA", (4, 2), (255, 0, 0, 255)), [1, 0, 0]),
        (Image.new("RGB", (4, 2), (0, 0, 255)).convert("P"), [0, 0, 1]),
    ],
    ids=["grey", "16 bits", "transparent", "opaque", "palette"],
)
def test_every_kind_of_pixel_becomes_rgb(image, colour):
    assert pixels(image)[:, 0, 0].tolist() == pytest.approx(colour)


def test_float_pixels_run_from_0_to_1():
    assert pixels(Image.new("F", (4, 2), 0.2), "a.tif")[0, 0, 0] == pytest.approx(0.2)
    with pytest.raises(UserError, match="floats outside"):
        pixels(Image.new("F", (4, 2), 300.0), "b.tif")


def test_an_image_is_turned_as_its_exif_says():
    upright, exif = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(2, 4, 3)), Image.Exif()
    exif[0x0112] = 6
    assert torch.equal(pixels(upright.transpose(Image.Transpose.ROTATE_90), "b.png", exif=exif), pixels(upright))


def test_a_resize_scale_takes_the_centre():
    image = Image.new("L", (40, 20), 0)
    image.paste(255, (8, 0, 32, 20))
    assert pixels(image, size=(10, 10), zoom=1.0).min() == 1
    assert pixels(image, size=(10, 10)).min() == 0


def test_the_weak_view_of_a_photo_mirrors_half_unless_told_not_to():
    ramp = torch.linspace(0, 1, 16).expand(200, 1, 16, 16)
    for mirrors, share in ((True, 0.5), (False, 0)):
        x = ImageViews(2, crops=True, mirrors=mirrors).weak(ramp, np.random.default_rng(0))
        assert (x[:, 0, 8, 2] > x[:, 0, 8, 13]).float().mean() == pytest.approx(share, abs=0.1)


def test_a_folder_trains_resumes_and_predicts(train, command, monkeypatch):
    write_images()
    for stray in ("notes.txt", "day/cover.png", "day/red/Thumbs.db", "day/red/.hidden.png"):
        Path("pictures", stray).write_text("not an image")
    flags = f"{PICTURES} --target_resolution 16 --lr 0.01"
    summary = train(f"{flags} --n_epochs 4", "unbroken")
    assert summary["splits"]["test"]["acc_avg"] == 1
    assert "Passed over 3 files" in summary["warnings"][0]
    assert read_json("unbroken/config.json")["additional_train_transform"] == "weak"

    monkeypatch.setattr(images, "KEPT_BYTES", 0)  # every batch now comes from the files
    train(f"{flags} --n_epochs 2")
    train(f"{flags} --resume --n_epochs 4")
    assert_same_run("unbroken", "run")
    command("predict run pictures/night --output new.csv")
    assert_same_predictions("new.csv")
    assert read_rows("new.csv")[0]["file"] == str(Path("pictures/night/green/00.png"))


@pytest.mark.parametrize("damage", [lambda contents: contents[:-200], lambda contents: b"<html>", lambda contents: b""])
def test_a_corrupt_image_is_named_before_training(damage, train, refused):
    write_images()
    train(f"{PICTURES} --n_steps 1", "sound")
    path = Path("pictures/night/red/03.JPG")
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in refused(PICTURES)
    assert not Path("run").exists()


def test_a_changed_image_is_changed_data(train, refused):
    write_images()
    train(f"{PICTURES} --n_epochs 1")
    shutil.copy("pictures/day/red/00.png", "pictures/day/red/02.png")
    assert "data differs" in refused("--resume --n_epochs 2")


def test_an_image_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("shiftzoo.data.io.pixels.MAX_PIXELS", 7)
    with pytest.raises(UserError, match="4 x 2 pixels, and the limit is 7"):
        pixels(Image.new("L", (4, 2)))


def test_domainbeds_names_find_their_folders(train):
    write_images("data/office_home")
    train("--dataset OfficeHome --root_dir data --model cnn --test_domains day --n_steps 1")
    assert len(read_rows("run/test_pred.csv")) == 24


def test_a_table_of_paths_gives_what_the_folder_gives(train, refused):
    write_images()
    paths = [path.relative_to("pictures") for path in sorted(Path("pictures").glob("*/*/*"))]
    rows = [{"photo": "\\".join(path.parts), "when": path.parts[0], "colour": path.parts[1]} for path in paths]
    write_patients("pictures/list.csv", rows)
    train(f"{PICTURES} --n_epochs 1", "folder")
    flags = f"{PICTURES} --dataset pictures/list.csv --target colour --domain when --model cnn --n_epochs 1"
    train(flags)
    assert Path("run/best.safetensors").read_bytes() == Path("folder/best.safetensors").read_bytes()
    Path("pictures/day/green/01.JPG").unlink()
    assert "'photo', line 3" in refused(flags, "other")


@pytest.mark.pitfall("BatchNorm drifts")
def test_a_timm_network_with_frozen_batchnorm(train, command):
    write_images(per_class=6)
    flags = "--model test_resnet --target_resolution 32 --model_kwargs pretrained=false freeze_batch_norm=true"
    train(f"{PICTURES} {flags} --algorithm deepCORAL --n_epochs 1 --device cpu")
    assert {value.item() for key, value in last_weights("run").items() if key.endswith("batches_tracked")} == {0}
    assert read_json("run/config.json")["lr"] == 5e-5
    command("predict run pictures/night --output new.csv --device cpu")
    assert_same_predictions("new.csv")


def test_frozen_features_are_computed_once_and_found_by_content(train, command, monkeypatch):
    write_images()
    write_image_model()
    flags = f"{PICTURES} --model tiny_dino --freeze_featurizer --lr 0.01"
    assert train(flags)["splits"]["test"]["acc_avg"] == 1
    assert read_json("run/config.json")["target_resolution"] == [16, 16]

    shutil.copytree("pictures", "moved")
    with monkeypatch.context() as patched:
        patched.setattr(catalog, "_outside_model", None)
        train(f"{flags} --dataset moved", "again")
        assert_same_run("run", "again")
        train(f"{flags} --algorithm deepCORAL --split_seed 1", "other")
    assert float(read_rows("other/train_algo.csv")[-1]["penalty"]) > 0

    monkeypatch.setenv("SHIFTZOO_CACHE", "elsewhere")
    command("predict run pictures/night --output new.csv")
    assert_same_predictions("new.csv", atol=1e-4)
    train(f"{flags} --resize_scale 2", "zoomed")
    assert read_rows("zoomed/test_pred.csv") != read_rows("run/test_pred.csv")


def test_a_damaged_cache_costs_only_time(train, monkeypatch):
    write_images(per_class=6)
    Path("cache.sqlite").write_text("not a database, whatever its name may say")
    monkeypatch.setenv("SHIFTZOO_CACHE", ".")
    assert any("cannot be used" in warning for warning in train(f"{PICTURES} --n_steps 1")["warnings"])


def test_another_programs_database_is_not_used_as_the_cache(monkeypatch):
    with contextlib.closing(sqlite3.connect("cache.sqlite")) as database:
        database.execute("CREATE TABLE items (shelf, key, value)")
    before = Path("cache.sqlite").read_bytes()
    monkeypatch.setenv("SHIFTZOO_CACHE", ".")
    with pytest.warns(ShiftzooWarning, match="another program's database"):
        pixels(Image.new("L", (4, 2)))
    assert Path("cache.sqlite").read_bytes() == before


@pytest.mark.parametrize("flags", ["--lr 0.01 --n_epochs 4 --algorithm Mixup", "--freeze_featurizer --lr 0.01"])
def test_a_text_model_learns_and_predicts_lines_of_text(flags, train, command):
    write_reviews()
    write_text_model()
    assert train(f"{REVIEWS} --model tiny_bert {flags}")["splits"]["test"]["acc_avg"] > 0.9
    Path("new.txt").write_text("\n".join(row["review"] for row in read_rows("reviews.csv") if row["shop"] == "C"))
    command("predict run new.txt --output new.csv")
    assert_same_predictions("new.csv", atol=1e-5)


def test_a_frozen_model_that_has_changed_is_refused(train, command):
    write_reviews()
    write_text_model()
    train(f"{REVIEWS} --model tiny_bert --freeze_featurizer --n_epochs 1")
    from safetensors.torch import load_file, save_file

    weights = {name: value.roll(1) for name, value in load_file("tiny_bert/model.safetensors").items()}
    save_file(weights, "tiny_bert/model.safetensors", {"format": "pt"})
    assert "no longer gives" in command("predict run reviews.csv", status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (f"{PICTURES} --model resnet81", "Did you mean 'resnet"),
        (f"{PICTURES} --freeze_featurizer", "needs a pretrained network"),
        (f"{PICTURES} --target ill", "--target does not apply"),
        (f"{PICTURES} --max_token_length 5", "acts only on text"),
        (f"{PICTURES} --target_resolution 9999", "must lie in [1, 4096]"),
        (f"{PICTURES} --model tiny_bert --target_resolution 8", "does not read this kind"),
        (f"{PICTURES} --pixel_range 0 100", "more than 8 bits"),
        (f"{PICTURES} --pixel_range 100 0", "then a greater one"),
        (f"{PICTURES} --model test_resnet --model_kwargs pooling=tokens pretrained=false", "pooling acts only"),
        (f"{REVIEWS} --pixel_range 0 100", "acts only on image files"),
        (f"{REVIEWS} --model resnet18", "finds nothing to read"),
        (f"{REVIEWS} --target_resolution 32", "acts only on image files"),
        ("--dataset pictures/day/red", "no images laid out"),
    ],
)
def test_a_model_or_setting_that_does_not_fit(flags, words, refused):
    write_images(per_class=6)
    write_reviews()
    if "tiny_bert" in flags:
        write_text_model()
    assert words in refused(flags)


def test_a_missing_extra_is_named(refused, monkeypatch):
    write_images(per_class=6)
    monkeypatch.setitem(sys.modules, "timm", None)
    assert 'pip install -e ".[pretrained]"' in refused(f"{PICTURES} --model resnet18")


def test_folders_named_as_splits_are_not_trained_on(refused):
    write_images()
    for domain, split in (("day", "train"), ("dusk", "valid"), ("night", "test")):
        Path("pictures", domain).rename(f"pictures/{split}")
    assert "Pass --val_domains valid" in refused("--dataset pictures --test_domains test")
