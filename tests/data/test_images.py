import io
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transzero_jax as tz
from transzero_jax.data.images import load_pixels
from transzero_jax.data.photos import expand, photos_in

PICTURE = Image.fromarray(np.random.default_rng(0).integers(40, 215, (4, 6, 3), np.uint8)).resize(
    (60, 40), Image.BICUBIC
)


def assert_like(image, expected, tolerance=0):
    assert np.abs(load_pixels(image, 32).astype(int) - load_pixels(expected, 32)).mean() <= tolerance


@pytest.mark.parametrize("shape", [(500, 333), (333, 500), (375, 500), (224, 224), (90, 61)])
def test_pixels_are_those_of_resize_then_centre_crop(shape):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (*shape, 3), np.uint8))
    width, height = (int(112 * side / min(shape)) for side in picture.size)
    left, top = round((width - 112) / 2), round((height - 112) / 2)
    expected = picture.resize((width, height), Image.BILINEAR).crop((left, top, left + 112, top + 112))
    difference = np.abs(load_pixels(picture, 112).astype(int) - expected)
    assert difference.max() <= 1  # rounding; a shift by a tenth of a pixel would show on this noise


@pytest.mark.parametrize(
    ("mode", "name", "tolerance"),
    [("RGB", "a.PNG", 0), ("RGBA", "a.png", 0), ("RGB", "a.webp", 4), ("CMYK", "a.JPG", 4), ("P", "a.gif", 6)],
)
def test_formats_and_modes(tmp_path, mode, name, tolerance):
    PICTURE.convert(mode).save(tmp_path / name, quality=98)
    assert_like(tmp_path / name, PICTURE, tolerance)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    assert_like(tmp_path / "a.png", PICTURE)
    assert_like(Image.open(tmp_path / "a.png"), PICTURE)


def test_sixteen_bits_and_arrays(tmp_path):
    grey = np.asarray(PICTURE.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "a.png")
    for image in (tmp_path / "a.png", grey, grey[..., None], grey / 255, grey.astype(np.uint16) * 257):
        assert_like(image, PICTURE.convert("L"))


@pytest.mark.parametrize("depth", [8, 10, 12, 16, 24, 31])
def test_deep_grey_is_scaled_by_the_smallest_depth_that_holds_it(tmp_path, depth):
    grey = np.asarray(PICTURE.convert("L"))
    Image.fromarray(grey.astype(np.uint16 if depth in (10, 12) else np.int32) << depth - 8).save(tmp_path / "a.tif")
    assert_like(tmp_path / "a.tif", grey)


def test_photos_that_viewers_show():
    folder = Path(__file__).parent / "photos"
    assert_like(tiff := folder / "12_bits_in_16.tif", (np.asarray(Image.open(tiff)) >> 4).astype(np.uint8))
    assert_like(tagged := folder / "exif_ill_typed.jpg", np.rot90(np.asarray(Image.open(tagged)), -1))
    assert_like(cut := folder / "no_end_marker.jpg", Image.open(io.BytesIO(cut.read_bytes() + b"\xff\xd9")))


def test_heic(tmp_path):
    import pillow_heif

    pillow_heif.from_pillow(PICTURE).save(tmp_path / "a.HEIC", quality=95)
    assert_like(tmp_path / "a.HEIC", PICTURE, 4)


def test_warning_filters_are_left_alone(tmp_path):
    """Swapping them, even for a moment, is not safe among threads."""
    PICTURE.save(tmp_path / "a.png")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("catch_warnings", "simplefilter", "filterwarnings"):
            patch.delattr(warnings, name)
        assert_like(tmp_path / "a.png", PICTURE)


def test_what_is_transparent_becomes_white():
    assert (load_pixels(Image.new("RGBA", (9, 9), (10, 20, 30, 0)), 8) == 255).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_images_are_named(tmp_path):
    PICTURE.save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:700])
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 13000 255\n")
    (tmp_path / "huger.ppm").write_bytes(b"P6 60000 60000 255\n")
    faults = {"cut.jpg": "is a broken", "text.jpg": "is not a", "huge.ppm": "has over", "huger.ppm": "has over"}
    for name, fault in (faults | {"absent.jpg": "cannot be read"}).items():
        with pytest.raises(tz.InputError, match=f"{name} {fault}"):
            load_pixels(tmp_path / name, 32)
    for array in (np.zeros((3, 20, 20), np.uint8), np.full((20, 20, 3), 200.0)):
        with pytest.raises(tz.InputError, match="An image array"):
            load_pixels(array, 32)


def test_finding_photos(tmp_path):
    photos = ["B.JPG", "a[1].png", "trip/day 1/c.webp"]
    for name in [*photos, ".DS_Store", "._B.JPG", "Thumbs.db", "__MACOSX/d.jpg", ".thumbnails/e.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "trip/loop").symlink_to(tmp_path)
    assert photos_in(tmp_path) == expand(tmp_path) == [tmp_path / name for name in photos]
    assert expand(tmp_path / "*.png") == expand(tmp_path / "a[1].png") == [tmp_path / "a[1].png"]
