import io
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from ffs_mmdet.datasets import image_io
from ffs_mmdet.utils.errors import InputError

GRAY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
# From 0 to 1 in reading order.
RAMP = np.linspace(0, 1, 48 * 64).reshape(48, 64)


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def read_decoded_size(path):
    return image_io.decode_thumbnail(path, path.read_bytes(), 4)[2]


def write_and_read(path, samples):
    assert cv2.imwrite(str(path), samples, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert read_decoded_size(path) == samples.shape[1::-1]
    return image_io.read_rgb(path)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_8_bit_images_keep_their_levels(mode, tmp_path):
    Image.fromarray(GRAY // 10).convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(image_io.read_rgb(tmp_path / "a.tif"), np.dstack([GRAY // 10] * 3))


@pytest.mark.parametrize(
    ("name", "pixels", "scale"),
    [
        ("a.png", NOISE // 4, np.uint16(257)),
        ("a.png", NOISE[..., 0] // 4, np.uint16(257)),
        ("a.tif", NOISE, np.uint16(256)),
        ("a.tif", NOISE // 4, np.float32(1 / 255)),
        ("a.tif", NOISE[..., 0], np.float32(1)),
        ("a.tif", NOISE[..., 0], np.int32(1)),
    ],
)
def test_a_standard_range_gives_the_8_bit_image(name, pixels, scale, tmp_path):
    expected = pixels[..., ::-1] if pixels.ndim == 3 else np.dstack([pixels] * 3)
    assert np.array_equal(write_and_read(tmp_path / name, pixels * scale), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high", "channel_count"),
    [
        ("12_bit.png", np.uint16, 0, 4095, 1),
        ("12_bit.pgm", np.uint16, 0, 4095, 1),
        ("12_bit_color.png", np.uint16, 0, 4095, 3),
        ("12_bit_color.tif", np.uint16, 0, 4095, 3),
        ("thermal.tif", np.uint16, 7200, 7480, 1),
        ("signed.tif", np.int16, -1000, 3000, 1),
        ("large.tif", np.int32, 2 * 10**9, 2 * 10**9 + 500, 1),
        ("celsius.tif", np.float32, 18.5, 37.2, 1),
        ("kelvin.tif", np.float64, 290, 310, 1),
        ("reflectance.tif", np.float32, 0.001, 0.004, 3),
    ],
)
def test_other_ranges_are_stretched_linearly(name, dtype, low, high, channel_count, tmp_path):
    samples = np.dstack([low + (high - low) * RAMP] * channel_count).astype(dtype)
    assert np.abs(write_and_read(tmp_path / name, samples) - 255 * RAMP[..., None]).max() < 3


@pytest.mark.parametrize("fill_value", [0, -9999, 65535, np.nan, -np.inf, np.finfo("f").min])
def test_fill_values_and_hot_pixels_do_not_reduce_the_contrast(fill_value, tmp_path):
    samples = np.hstack([7200 + 280 * RAMP, np.full((48, 30), fill_value)]).astype(np.float32)
    samples[0, -2:] = 30_000, 40_000
    pixels = write_and_read(tmp_path / "a.tif", samples)
    assert np.abs(pixels[:, :64, 0] - 255 * RAMP).max() < 3


@pytest.mark.parametrize(
    ("values", "expected"),
    [([7000, 7000], [0, 0]), ([np.nan, np.nan], [0, 0]), ([7000, 7001], [0, 255])],
)
def test_images_with_few_values(values, expected, tmp_path):
    pixels = write_and_read(tmp_path / "a.tif", np.array([values], np.float32))
    assert pixels[0, :, 0].tolist() == expected


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation_is_applied(name, tmp_path):
    Image.fromarray(np.rot90(GRAY)).save(tmp_path / name, exif=create_exif(6))
    assert image_io.read_size(tmp_path / name) == (6, 4)
    assert np.array_equal(image_io.read_rgb(tmp_path / name)[..., 0], GRAY)


def test_exif_orientation_is_ignored_if_the_labels_ignore_it(tmp_path):
    Image.fromarray(np.rot90(GRAY)).save(tmp_path / "a.png", exif=create_exif(6))
    assert np.array_equal(image_io.read_rgb(tmp_path / "a.png", (4, 6))[..., 0], np.rot90(GRAY))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_image_data(options, tmp_path):
    path, buffer = tmp_path / "a.jpg", io.BytesIO()
    Image.fromarray(NOISE).save(buffer, "JPEG", **options)
    path.write_bytes(buffer.getvalue()[:-2])
    assert read_decoded_size(path) == (64, 48)
    assert np.array_equal(image_io.read_rgb(path), Image.open(buffer))
    path.write_bytes(buffer.getvalue()[:-200])
    with pytest.raises(InputError, match="truncated"):
        image_io.read_rgb(path)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animation_frames_have_timestamps(name, tmp_path):
    first, *others = (Image.fromarray(GRAY + offset).convert("RGB") for offset in range(3))
    options = {"append_images": others, "duration": [40, 200, 60], "lossless": True}
    first.save(tmp_path / name, save_all=True, **options)
    frames = list(image_io.read_frames(tmp_path / name))
    assert [frame.timestamp for frame in frames] == [0, Fraction("0.04"), Fraction("0.24")]
    assert all(np.array_equal(frame.pixels[..., 0], GRAY + frame.number) for frame in frames)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_every_tiff_page_is_read(scale, tmp_path):
    pages = [NOISE, NOISE[:20, :30], NOISE[::-1]]
    samples = [page[..., ::-1] * scale for page in pages]
    cv2.imwritemulti(str(tmp_path / "a.tif"), samples, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    frames = list(image_io.read_frames(tmp_path / "a.tif"))
    assert [(frame.number, frame.timestamp) for frame in frames] == [(i, None) for i in range(3)]
    assert all(np.array_equal(frame.pixels, pages[frame.number]) for frame in frames)


def test_embedded_previews_are_not_frames(tmp_path):
    image, preview = Image.fromarray(NOISE), Image.fromarray(NOISE[::2, ::2])
    image.copy().save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[preview.copy()])
    preview.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    image.save(tmp_path / "a.tif", save_all=True, append_images=[preview])
    for path in (tmp_path / "a.jpg", tmp_path / "a.tif"):
        assert Image.open(path).n_frames == 2
        assert [frame.number for frame in image_io.read_frames(path)] == [None]


def test_find_images_selects_by_suffix_in_any_case(tmp_path):
    for name in ("A.JPG", "._A.JPG", "Thumbs.db"):
        (tmp_path / name).touch()
    assert image_io.find_images(tmp_path) == [tmp_path / "A.JPG"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.jpg", "no image", "cannot be read"),
        ("bad.tif", "II*\0 no image", "cannot be read"),
        ("huge.ppm", "P6 9000 9000 255 ", "has more than"),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_the_error_names_a_corrupt_or_oversized_image(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}: {message}"):
        image_io.read_rgb(tmp_path / name)
