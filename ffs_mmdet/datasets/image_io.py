"""Finding image files, and decoding them to upright 8-bit RGB."""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from ffs_mmdet.datasets.bit_depth import convert_to_8_bits
from ffs_mmdet.structures.datasets import ImageSize
from ffs_mmdet.structures.frames import Frame
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import get_marker_name, is_output_directory

_TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
# Pillow cannot read HEIC. It is listed so that such an image is reported rather than skipped.
SUFFIXES = _TIFF_SUFFIXES.union(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".heic", ".ppm", ".pgm"}
)
MAX_PIXELS = 80_000_000
_SYSTEM_DIRECTORIES = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
# The further frames of a phone's JPEG (MPO) are previews and gain maps, so it is not listed.
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# Browsers show a frame without a duration for this long.
_DEFAULT_FRAME_MILLISECONDS = 100
_TIFF_THUMBNAIL_OR_MASK_BITS = 0b101
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_PADDING = b"\x55" * 64


def walk_files(directory: Path) -> list[Path]:
    """Return the files below `directory`, sorted, through symbolic links that form no cycle.

    Hidden entries, system directories and the outputs of our commands are skipped. A broken link
    is listed, so that reading it reports the missing file.
    """
    followed_links: set[Path] = set()

    def walk_directory(path: Path, real_path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        with os.scandir(path) as iterator:
            entries = {entry.name: entry for entry in iterator}
        ancestors = (*ancestors, real_path)
        for name, entry in sorted(entries.items()):
            if name.startswith(".") or name in _SYSTEM_DIRECTORIES:
                continue
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                if (entry.is_symlink() or entry.is_file()) and get_marker_name(name) not in entries:
                    yield path / name
                continue
            target = real_path / name
            if entry.is_symlink():
                link, target = target, target.resolve()
                is_cycle = any(ancestor.is_relative_to(target) for ancestor in ancestors)
                # Following each link once keeps mutually linked directories from multiplying.
                if is_cycle or link in followed_links:
                    continue
                followed_links.add(link)
            if not is_output_directory(target):
                yield from walk_directory(path / name, target, ancestors)

    return list(walk_directory(directory, directory.resolve(), ())) if directory.is_dir() else []


def find_images(directory: Path, suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    return [path for path in walk_files(directory) if path.suffix.lower() in suffixes]


def read_size(path: Path, labeled_size: ImageSize | None = None) -> ImageSize:
    """Return the width and height of the result of `read_rgb`, from the header alone."""
    with _open_image(path) as image:
        return image.size if labeled_size == image.size else _get_upright_size(image)


def decode_thumbnail(path: Path, content: bytes, size: int) -> tuple[bytes, ImageSize, ImageSize]:
    """Return `size` x `size` upright gray levels, and the image's stored and upright sizes."""
    with _open_image(path, content) as image:
        stored_size, upright_size = image.size, _get_upright_size(image)
        image.draft("L", (2 * size, 2 * size))  # a JPEG then decodes at down to 1/8 of its size
        gray = _decode_frame(image, path).convert("L")
        thumbnail = gray.resize((size, size), Image.Resampling.BILINEAR)
        return thumbnail.tobytes(), stored_size, upright_size


def read_rgb(path: Path, labeled_size: ImageSize | None = None) -> np.ndarray:
    """Return the first frame as uint8 of shape (height, width, 3).

    The EXIF orientation is applied, unless `labeled_size` shows that the labels ignore it.
    """
    with _open_image(path) as image:
        is_labeled_unrotated = labeled_size == image.size != _get_upright_size(image)
        return _convert_to_rgb(_decode_frame(image, path, transpose=not is_labeled_unrotated))


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield each page of a TIFF, each frame of an animation, or the file's only image."""
    with _open_image(path) as image:
        indices = _find_frame_indices(image)
        timestamp = Fraction(0)
        for number, index in enumerate(indices):
            image.seek(index)
            _require_pixel_limit(image)
            pixels = _convert_to_rgb(_decode_frame(image, path))
            if len(indices) == 1:
                yield Frame(pixels)
            elif image.format == "TIFF":
                yield Frame(pixels, number)
            else:
                milliseconds = image.info.get("duration") or _DEFAULT_FRAME_MILLISECONDS
                duration = Fraction(milliseconds) / 1000
                yield Frame(pixels, number, timestamp, duration)
                timestamp += duration


class _TiffHeader(TiffImagePlugin.TiffImageFile):
    """The tags and pages of a TIFF whose sample type Pillow lacks, such as float RGB."""

    def _setup(self) -> None:
        width, height = (
            self.tag_v2[ExifTags.Base.ImageWidth],
            self.tag_v2[ExifTags.Base.ImageLength],
        )
        is_swapped = self.tag_v2.get(ExifTags.Base.Orientation) in _AXIS_SWAPPING_ORIENTATIONS
        self._size = self._tile_size = (height, width) if is_swapped else (width, height)
        self._mode = "RGB"


@contextmanager
def _open_image(path: Path, content: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    try:
        try:
            image = Image.open(path if content is None else io.BytesIO(content))
        except UnidentifiedImageError:
            if path.suffix.lower() not in _TIFF_SUFFIXES:
                raise
            image = _TiffHeader(path)
        with image:
            _require_pixel_limit(image)
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: has more than {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: cannot be read as an image (unknown format)") from error
    # On damaged files, Pillow's parsers raise many types, from SyntaxError to KeyError.
    except Exception as error:
        raise InputError(f"{path}: cannot be read as an image ({error})") from error


def _require_pixel_limit(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _get_upright_size(image: Image.Image) -> ImageSize:
    # Pillow reports a TIFF's upright size. It would decode a PNG to look for trailing EXIF data.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return image.size
    is_swapped = image.getexif().get(ExifTags.Base.Orientation) in _AXIS_SWAPPING_ORIENTATIONS
    return (image.height, image.width) if is_swapped else image.size


def _find_frame_indices(image: Image.Image) -> list[int]:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        is_animation = image.format in _ANIMATION_FORMATS
        return list(range(getattr(image, "n_frames", 1) if is_animation else 1))
    indices = [0]
    for index in range(1, image.n_frames):
        image.seek(index)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_THUMBNAIL_OR_MASK_BITS:
            indices.append(index)
    return indices


def _decode_frame(image: ImageFile.ImageFile, path: Path, *, transpose: bool = True) -> Image.Image:
    """Return the current frame with 8-bit samples. `transpose` applies the EXIF orientation."""
    frame = _load_frame(image, path)
    if transpose and frame.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        frame = ImageOps.exif_transpose(frame)
    if frame.mode.startswith(("I", "F")):
        samples = np.asarray(frame)
        frame = Image.fromarray(convert_to_8_bits(samples.astype(samples.dtype.newbyteorder("="))))
    return frame


def _load_frame(image: ImageFile.ImageFile, path: Path) -> Image.Image:
    if _has_high_depth_color(image):
        return _decode_with_opencv(image, path)
    try:
        image.load()
    except OSError:
        if image.format in ("JPEG", "MPO") and (complete := _decode_unterminated_jpeg(path)):
            return complete
        raise
    return image


def _has_high_depth_color(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit color, which is almost black for 12-bit data."""
    if isinstance(image, _TiffHeader):
        return True
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    is_still_png = image.format == "PNG" and getattr(image, "n_frames", 1) == 1
    return is_still_png and str(image.tile[0].args).endswith(";16B")


def _decode_with_opencv(image: Image.Image, path: Path) -> Image.Image:
    import cv2

    page_range = (image.tell(), image.tell() + 1)
    _, pages = cv2.imdecodemulti(np.memmap(path, mode="r"), cv2.IMREAD_UNCHANGED, None, page_range)
    if not pages:
        raise ValueError("the data is damaged or its sample type is unsupported")
    # Color is BGR or BGRA.
    samples = pages[0] if pages[0].ndim == 2 else pages[0][..., 2::-1]
    decoded = Image.fromarray(convert_to_8_bits(samples))
    # OpenCV has applied a TIFF's orientation, but not a PNG's.
    if image.format == "PNG" and "exif" in image.info:
        decoded.info["exif"] = image.info["exif"]
    return decoded


def _decode_unterminated_jpeg(path: Path) -> Image.Image | None:
    """Decode a JPEG that lacks only its end marker. Return None if image data is missing too.

    Padding before the marker changes the pixels only if the decoder still needed data.
    """
    data = path.read_bytes()
    image, padded_image = (
        Image.open(io.BytesIO(data + padding + _JPEG_END_MARKER))
        for padding in (b"", _JPEG_PADDING)
    )
    return image if image.tobytes() == padded_image.tobytes() else None


def _convert_to_rgb(image: Image.Image) -> np.ndarray:
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
