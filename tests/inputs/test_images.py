import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from neurun import NeurunError, Quantization
from neurun.inputs import Preprocessing, read_inputs

COLOURS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
GREYS = COLOURS[..., 0]


@pytest.fixture
def read(tmp_path, taking):
    def read_picture(picture, info=None, preprocessing=None, suffix="png", **saving):
        path = tmp_path / f"picture.{suffix}"
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **saving)
        return read_inputs([path], [info or taking("uint8", (1, 5, 6, 3))], preprocessing)["x"]

    return read_picture


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "ppm"])
def test_a_uint8_input_gets_the_raw_pixels(read, suffix):
    assert_array_equal(read(COLOURS, suffix=suffix), COLOURS[None], strict=True)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", "png"), ("CMYK", "tiff"), ("P", "png"), ("P", "gif"), ("RGBX", "tiff")]
)
def test_other_colour_modes_give_the_same_pixels(read, mode, suffix):
    picture = Image.fromarray(COLOURS).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_array_equal(read(picture, suffix=suffix)[0], COLOURS)


@pytest.mark.parametrize(
    ("stored", "suffix"),
    [
        (GREYS, "png"),
        (np.dstack([GREYS, np.full_like(GREYS, 255)]), "png"),
        (GREYS * np.uint16(257), "png"),
        (GREYS * np.uint16(257), "pgm"),
        ((GREYS * np.uint16(257)).astype(">u2"), "tiff"),
        (GREYS / np.float32(255), "tiff"),
    ],
)
def test_grey_of_any_depth_fills_every_channel(read, stored, suffix):
    assert_array_equal(read(stored, suffix=suffix)[0], np.dstack([GREYS] * 3))


def test_transparent_parts_are_white(read):
    alpha = np.where(GREYS > 127, 255, 0).astype(np.uint8)
    assert_array_equal(read(np.dstack([COLOURS, alpha]))[0], np.where(alpha[..., None], COLOURS, 255))


def test_a_transparent_palette_entry_is_white(read):
    picture = Image.new("P", (6, 5))
    picture.putpalette([9, 9, 9])
    assert (read(picture, transparency=0) == 255).all()


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_exif_rotation_is_applied(read, orientation, quarter_turns, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_array_equal(read(np.rot90(COLOURS, quarter_turns), suffix=suffix, exif=exif)[0], COLOURS)


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((1, 3, 5, 6), COLOURS.transpose(2, 0, 1)[None]),
        ((5, 6, 3), COLOURS),
        ((3, 5, 6), COLOURS.transpose(2, 0, 1)),
        ((None, None, None, 3), COLOURS[None]),
        ((None, 3, None, None), COLOURS.transpose(2, 0, 1)[None]),
    ],
)
def test_the_layout_follows_the_shape(read, taking, shape, wanted):
    assert_array_equal(read(COLOURS, taking("uint8", shape)), wanted, strict=True)


@pytest.mark.parametrize("shape", [(1, 5, 6, 1), (1, 1, 5, 6), (1, 5, 6), (5, 6)])
def test_a_single_channel_is_the_luma(read, taking, shape):
    luma = COLOURS @ [0.299, 0.587, 0.114]
    assert_allclose(read(COLOURS, taking("uint8", shape)), luma.reshape(shape), atol=0.51)


def test_a_free_side_keeps_the_proportions(read, taking):
    assert read(COLOURS, taking("uint8", (1, 10, 1, 3), signature=(1, 10, None, 3))).shape == (1, 10, 12, 3)


def test_resizing_is_bilinear(read, taking):
    assert read(np.uint8([[0, 200]] * 2), taking("uint8", (2, 4)))[0].tolist() == [0, 50, 150, 200]


def test_an_ambiguous_shape_needs_the_layout(read, taking):
    square, info = COLOURS[:3, :3], taking("uint8", (1, 3, 3, 3))
    with pytest.raises(NeurunError, match="--layout"):
        read(square, info)
    assert_array_equal(read(square, info, Preprocessing(layout="NCHW"))[0], square.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("dtype", "quantization", "preprocessing", "wanted"),
    [
        ("float32", None, Preprocessing((127.5,), (127.5,)), COLOURS / 127.5 - 1),
        ("int8", Quantization(0.5, 3), None, COLOURS - 128.0),
        ("int32", None, None, COLOURS),
        ("uint8", None, Preprocessing(bgr=True), COLOURS[..., ::-1]),
        ("float32", None, Preprocessing(std=(255,)), COLOURS / 255),
        ("float32", None, Preprocessing((1, 2, 3), (4, 5, 6)), (COLOURS - [1, 2, 3]) / [4, 5, 6]),
        ("int8", Quantization(0.25, 3), Preprocessing((100,), (2,)), np.clip(2.0 * COLOURS - 197, -128, 127)),
    ],
)
def test_normalisation(read, taking, dtype, quantization, preprocessing, wanted):
    got = read(COLOURS, taking(dtype, (5, 6, 3), quantization), preprocessing)
    assert got.dtype == dtype
    assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(("dtype", "quantization"), [("float32", None), ("float16", None), ("int16", Quantization(1))])
def test_no_scaling_is_guessed_for_real_numbers(read, taking, dtype, quantization):
    with pytest.raises(NeurunError, match=r"--normalize \(-1\.\.1, 0\.\.1, 0\.\.255, imagenet\)"):
        read(COLOURS, taking(dtype, (5, 6, 3), quantization))


@pytest.mark.parametrize("shape", [(1, 640), (15600,), (8, 5, 6, 3), (1, 5, 6, 7), ()])
def test_an_input_that_is_no_picture_is_named(read, taking, shape):
    with pytest.raises(NeurunError, match=r"picture\.png.*is a picture, but input 'x' is float32"):
        read(COLOURS, taking("float32", shape))


def test_levels_of_unknown_range_are_refused(read):
    with pytest.raises(NeurunError, match="not within 0 to 1"):
        read(GREYS.astype(np.float32), suffix="tiff")


def test_a_truncated_picture_is_refused(tmp_path, taking):
    path = tmp_path / "cut.png"
    Image.fromarray(COLOURS).save(path)
    path.write_bytes(path.read_bytes()[:70])
    with pytest.raises(NeurunError, match=r"cut\.png.*cannot be decoded"):
        read_inputs([path], [taking("uint8", (5, 6, 3))])


@pytest.mark.parametrize("std", [(0,), (float("nan"),), (0.229, 0.224, 0.225)])
def test_a_senseless_std_is_refused(std):
    with pytest.raises(NeurunError, match="std"):
        Preprocessing(std=std)
