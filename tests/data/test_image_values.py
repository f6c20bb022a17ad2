"""Images of more than 8 bits, or of more than three bands."""

import io
import itertools
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from helpers import assert_same_predictions, load_tensors, read_json, read_rows, write_image_model, write_patients
from shiftzoo.cli.main import main
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.checkpoint import checkpoint_bytes, load_checkpoint
from shiftzoo.training.inputs import fitted_to_model
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore:These groups have under")
SCANS = "--dataset scans --test_domains B --target_resolution 8 --batch_size 8 --device cpu --n_threads 1"


def png(values):
    """16 bits with any number of channels, which Pillow cannot write."""
    height, width, channels = np.atleast_3d(values).shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks
    )


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def write(contents_of, suffix, n=4, root="scans"):
    """`contents_of` takes the site, the label and a number."""
    for site, label, i in itertools.product("AB", (0, 1), range(n)):
        Path(root, site, str(label)).mkdir(parents=True, exist_ok=True)
        Path(root, site, str(label), f"{i}.{suffix}").write_bytes(contents_of(site, label, i))


def fitted(size=(6, 8), root="scans", **flags):
    config = with_defaults({"dataset": root, "test_domains": ["B"], "target_resolution": list(size), **flags})
    config, dataset = fitted_to_model(config, load_dataset(config))
    return config, tensors_of(dataset.splits["test"]).batch(torch.arange(1)).x[0].permute(1, 2, 0).numpy()


def noise(low, high, bands, dtype="uint16"):
    values = np.random.default_rng(0).uniform(low, high, (6, 8, bands))
    values[0, 0], values[0, 1] = low, high
    return values.astype(dtype)


def with_alpha(values):
    return np.dstack([values, np.full(values.shape[:2], 65535, np.uint16)])


def first(values):
    return np.moveaxis(values, 2, 0)


GREY = {"photometric": "minisblack"}
FILES = {
    "12-bit png": (noise(0, 4095, 1), "png", png),
    "12-bit colour png": (noise(0, 4095, 3), "png", png),
    "grey png with alpha": (noise(0, 4095, 1), "png", lambda it: png(with_alpha(it))),
    "colour png with alpha": (noise(0, 4095, 3), "png", lambda it: png(with_alpha(it))),
    "int32 of bytes": (noise(0, 255, 1, "int32"), "tif", lambda it: tiff(it[..., 0])),
    "signed": (noise(-1024, 1023, 1, "int16"), "tif", lambda it: tiff(it[..., 0])),
    "float32": (noise(-3, 300, 1, "float32"), "tif", lambda it: tiff(it[..., 0])),
    "float64": (noise(-3, 300, 1, "float64"), "tif", lambda it: tiff(it[..., 0])),
    "big-endian colour": (noise(0, 4095, 3), "tif", lambda it: tiff(it, photometric="rgb", byteorder=">")),
    "compressed colour": (noise(0, 4095, 3), "tif", lambda it: tiff(it, photometric="rgb", compression="zlib")),
    "planar colour": (noise(0, 4095, 3), "tif", lambda it: tiff(first(it), photometric="rgb", planarconfig="separate")),
    "infrared marked as alpha": (noise(0, 4095, 4), "tif", lambda it: tiff(it, photometric="rgb")),
    "the same in bytes": (noise(0, 255, 4, "uint8"), "tif", lambda it: tiff(it, photometric="rgb")),
    "2 samples": (noise(5, 9000, 2), "tif", lambda it: tiff(it, **GREY, planarconfig="contig")),
    "13 samples": (noise(5, 9000, 13), "tif", lambda it: tiff(it, **GREY, planarconfig="contig")),
    "13 planes": (noise(5, 9000, 13), "tif", lambda it: tiff(first(it), **GREY, planarconfig="separate")),
    "13 pages": (noise(0, 255, 13, "uint8"), "tif", lambda it: tiff(first(it), metadata=None)),
    "an array, bands first": (noise(5, 9000, 5), "tif", lambda it: tiff(first(it))),
    "an array, bands last": (noise(5, 9000, 5), "tif", tiff),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_value_and_band_reaches_the_network(kind):
    values, suffix, save = FILES[kind]
    write(lambda *_: save(values), suffix)
    low, high = float(values.min()), float(values.max())
    expected = (values.astype(float) - low) / (high - low)
    np.testing.assert_allclose(fitted()[1], np.repeat(expected, 3 if values.shape[2] == 1 else 1, 2), atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_tiffs_real_alpha_is_transparency(dtype):
    values = noise(0, 255, 4, dtype)
    values[..., 3] = np.iinfo(dtype).max
    values[5, :, 3] = 0
    write(lambda *_: tiff(values, photometric="rgb"), "tif")
    expected = values[..., :3] / 255
    expected[5] = 1
    np.testing.assert_allclose(fitted()[1], expected, atol=1e-6)


@given(st.integers(1, 8), st.sampled_from([1, 3, 5]))
@settings(max_examples=16)
def test_a_deep_image_is_turned_as_pillow_turns_a_picture(orientation, bands):
    values, root = noise(0, 255, bands), f"scans{orientation}{bands}"
    options = {"photometric": "rgb" if bands == 3 else "minisblack", "planarconfig": "contig" if bands > 1 else None}
    write(lambda *_: tiff(values.squeeze(), **options, extratags=[(274, "H", 1, orientation)]), "tif", root=root)
    picture = Image.fromarray(values[..., 0].astype(np.uint8))
    picture.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(picture))
    np.testing.assert_allclose(fitted(expected.shape, root)[1][..., 0] * 255, expected, atol=1e-3)


def test_held_out_images_have_no_say_in_the_range():
    write(lambda site, *_: png(noise(100, 1100 if site == "A" else 4000, 1)), "png")
    with pytest.warns(ShiftzooWarning, match="8 images reach far beyond"):
        config, x = fitted()
    assert config.pixel_range == [100, 1100]
    np.testing.assert_allclose(x[..., :1], ((noise(100, 4000, 1) - 100) / 1000).clip(0, 1), atol=1e-6)
    with pytest.warns(ShiftzooWarning, match="far beyond"):
        x = fitted(pixel_range=[0, 8000])[1]
    np.testing.assert_allclose(x[..., :1], noise(100, 4000, 1) / 8000, atol=1e-6)


def test_one_faulty_pixel_that_would_darken_all_is_clipped():
    write(lambda site, label, i: png(noise(0, 65535 if (site, i) == ("A", 0) else 1000, 1)), "png")
    config, x = fitted()
    assert config.pixel_range == [0, 2000]
    with pytest.warns(ShiftzooWarning, match="nearly blank"):
        assert fitted(rules_version=2)[0].pixel_range == [0, 65535]
    np.testing.assert_allclose(x[..., :1], noise(0, 1000, 1) / 2000, atol=1e-6)


def test_extremes_that_most_images_have_are_kept_and_pointed_out():
    marked = np.tile(noise(0, 1000, 1), (6, 6, 1))
    marked[3, 3] = 65535
    write(lambda site, label, i: png(marked if i > 0 else noise(0, 1000, 1)), "png")
    with pytest.warns(ShiftzooWarning, match="nearly blank.*--pixel_range"):
        assert fitted()[0].pixel_range == [0, 65535]


def test_pixels_without_a_value_are_black_and_counted():
    values = noise(1, 5, 1, "float32")[..., 0]
    values[3, 3] = np.nan
    write(lambda *_: tiff(values), "tif")
    with pytest.warns(ShiftzooWarning, match="NaN count as black"):
        config, x = fitted()
    assert (config.pixel_range, x[3, 3, 0]) == ([1, 5], 0)


def test_deep_images_beside_8_bit_training_images():
    write(lambda site, *_: tiff(noise(0, 255, 1, "uint8" if site == "A" else "uint16")[..., 0]), "tif")
    with pytest.raises(UserError, match=r"values in \[0\.0, 255\.0\].*--pixel_range"):
        fitted()
    Path("scans/B/0/0.tif").write_bytes(tiff(noise(0, 60000, 1, "uint16")[..., 0]))
    with pytest.warns(ShiftzooWarning, match="white is 65535.*--pixel_range"):
        fitted()
    Path("scans/B/0/0.tif").write_bytes(tiff(noise(-5, 255, 1, "int16")[..., 0]))
    with pytest.raises(UserError, match=r"0\.tif \(values in \[-5\.0, 255\.0\]\).*--pixel_range"):
        fitted()


def ct_scan(site, label, i):
    values = np.random.default_rng(i).integers(0, 50, (8, 8)) + 1000 + 100 * label
    values[0, :2] = 1000, 1200
    return png(values)


def test_the_range_is_shown_stored_and_used_for_new_images(train, command, capsys):
    write(ct_scan, "png", n=12)
    assert main(["inspect", "scans", "--test_domains", "B"]) == 0
    assert "pixel range 1000 to 1200" in capsys.readouterr().out
    assert train(f"{SCANS} --n_epochs 5 --lr 0.01 --choose_epoch last")["splits"]["test"]["acc_avg"] == 1
    assert read_json("run/config.json")["pixel_range"] == [1000, 1200]
    command("predict run scans/B --output new.csv")
    assert_same_predictions("new.csv")

    write(lambda *_: png(noise(1050, 1100, 1)), "png", root="later")
    train(f"{SCANS} --dataset later --pretrained_model_path run --n_steps 1", "tuned")
    assert read_json("tuned/config.json")["pixel_range"] == [1000, 1200]


def test_frozen_features_follow_the_range_and_their_scale_comes_with_the_weights(train):
    write(ct_scan, "png")
    write_image_model()
    flags = f"{SCANS} --model tiny_dino --freeze_featurizer --n_steps 1"
    train(flags)
    train(f"{flags} --pixel_range 0 4095", "wide")
    means = [load_tensors(Path(run, "schema.safetensors"))["frozen"]["mean"] for run in ("run", "wide")]
    assert (means[0] - means[1]).abs().max() > 0.01

    write(lambda *_: png(noise(1050, 1100, 1)), "png", root="later")
    train(f"{flags} --dataset later --pretrained_model_path wide", "tuned")
    assert torch.equal(load_tensors(Path("tuned/schema.safetensors"))["frozen"]["mean"], means[1])


def test_a_run_stored_without_a_range_keeps_its_8_bit_reading(train, command):
    """Its files give what their top bytes give: of a grey image, and of the first of several pages."""
    values = {label: noise(0, 30000 + 30000 * label, 2) for label in (0, 1)}
    write(lambda site, label, i: tiff((values[label][..., 0] // 257).astype(np.uint8)), "tif")
    train(f"{SCANS} --n_epochs 1")
    write(lambda site, label, i: tiff(first(values[label])[: 1 + i % 2], metadata=None), "tif")
    record, schema = read_json("run/config.json"), load_checkpoint(Path("run/schema.safetensors"))
    record["data_fingerprint"] = load_dataset(with_defaults({"dataset": "scans", "test_domains": ["B"]})).fingerprint()
    record["preprocessing"] = schema["preprocessing"] = [{"column": "file", "kind": "image"}]
    record = {
        name: value for name, value in record.items() if name not in ("pixel_range", "folder_levels", "rules_version")
    }
    Path("run/config.json").write_text(json.dumps(record))
    Path("run/schema.safetensors").write_bytes(checkpoint_bytes(schema))

    command("predict run scans/B --output new.csv")
    assert_same_predictions("new.csv")
    train("--eval_only")
    assert read_rows("run/eval_only_best/test_pred.csv") == read_rows("run/test_pred.csv")


def scene(site, label, i):
    """Only the last band tells the class."""
    values = np.random.default_rng(i).integers(0, 3000, (8, 8, 13), dtype=np.uint16)
    values[..., 12] += np.uint16(6000 * label)
    return tiff(values, **GREY, planarconfig="contig")


def test_a_table_of_13_band_images_trains_with_augmentation_and_predicts(train, command):
    write(scene, "tif", n=12)
    paths = sorted(Path("scans").glob("*/*/*"))
    write_patients("t.csv", [{"scene": path, "site": path.parts[1], "crop": path.parts[2]} for path in paths])
    table = "--dataset t.csv --target crop --domain site --image scene --model cnn --choose_epoch last"
    summary = train(f"{SCANS} {table} --additional_train_transform randaugment --n_epochs 10 --lr 0.003")
    assert summary["splits"]["test"]["acc_avg"] == 1
    command("predict run scans/B --output new.csv")
    assert_same_predictions("new.csv")
    Image.new("RGB", (8, 8)).save("photo.png")
    assert "have 13 bands, and these differ: photo.png (1 or 3 bands)" in command("predict run photo.png", status=2)


def test_bands_that_do_not_fit_are_named(refused):
    write(scene, "tif")
    write_image_model()
    assert "have 13 bands, and --model" in refused(f"{SCANS} --model tiny_dino")
    Path("scans/B/1/2.tif").write_bytes(tiff(noise(0, 9, 5)))
    assert "2.tif (5 bands)" in refused(SCANS)
    Path("scans/B/1/2.tif").write_bytes(scene("B", 1, 2)[:-300])
    assert "cannot be used" in refused(SCANS)
