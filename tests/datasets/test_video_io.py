from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from ffs_mmdet.datasets import media, video_io
from ffs_mmdet.utils.errors import InputError
from tests.videos import probe_video, write_video

TEXTURE = np.random.default_rng(0).integers(0, 30, (48, 64, 3), np.uint8)
# The brightness of a frame gives its index.
IMAGES = [TEXTURE + np.uint8(10 * index) for index in range(20)]


def get_indices(frames):
    return [round((frame.pixels.mean() - TEXTURE.mean()) / 10) for frame in frames]


def copy_video(source, target):
    frames = list(media.read_frames(source))
    with video_io.VideoWriter(target) as writer:
        for frame in frames:
            writer.write_frame(frame)
    return frames


def read_damaged_video(path):
    frames = []
    with pytest.raises(InputError, match="damaged or missing") as error:
        for frame in media.read_frames(path):
            frames.append(frame)
    return frames, str(error.value)


def find_packets(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("audio.mp4", {"audio_seconds": 3}),
        ("audio.mkv", {"audio_seconds": 3}),
        ("ü 猫: \udcff.mov", {"rate": Fraction(30_000, 1001)}),
        ("a.MTS", {}),
        ("a.h264", {}),
        ("a.flv", {}),
        ("b_frames.avi", {"options": {"x264-params": "b-adapt=0:scenecut=0"}}),
        ("slow_motion.avi", {"codec": "mpeg4", "rate": Fraction(1901, 9)}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.webm", {"codec": "libvpx"}),
    ],
)
def test_every_frame_is_read_and_written_at_its_timestamp(name, options, tmp_path):
    frames = copy_video(write_video(tmp_path / name, IMAGES, **options), tmp_path / "out.mp4")
    rate = float(options.get("rate", 25))
    expected = pytest.approx(np.arange(20) / rate, abs=1e-4)
    assert get_indices(frames) == [frame.number for frame in frames] == list(range(20))
    assert [float(frame.timestamp) for frame in frames] == expected
    assert probe_video(tmp_path / "out.mp4") == (
        "h264",
        pytest.approx(20 / rate, abs=1e-3),
        expected,
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_a_variable_frame_rate_is_kept(name, codec, tmp_path):
    milliseconds = [0, 40, 80, 1000, 1040, 3000]
    source = write_video(tmp_path / name, IMAGES[:6], codec=codec, milliseconds=milliseconds)
    frames = copy_video(source, tmp_path / "out.mp4")
    assert [1000 * frame.timestamp for frame in frames] == milliseconds
    _, duration, timestamps = probe_video(tmp_path / "out.mp4")
    assert timestamps == pytest.approx(np.array(milliseconds) / 1000)
    assert 3 < duration <= 3.04


def test_a_trimmed_video_starts_at_its_edit_list(tmp_path):
    milliseconds = list(range(-480, 320, 40))
    path = write_video(tmp_path / "a.mp4", IMAGES, milliseconds=milliseconds)
    frames = list(media.read_frames(path))
    assert get_indices(frames) == list(range(12, 20))
    assert [1000 * frame.timestamp for frame in frames] == milliseconds[12:]


def test_concatenated_recordings_get_increasing_timestamps(tmp_path):
    path = write_video(tmp_path / "a.ts", IMAGES[:16])
    path.write_bytes(path.read_bytes() * 2)
    assert [25 * frame.timestamp for frame in media.read_frames(path)] == list(range(32))


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_frames_are_upright_as_in_opencv(rotation, tmp_path):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :32] = 255
    path = write_video(tmp_path / "a.mp4", [image], rotation=rotation)
    (frame,) = media.read_frames(path)
    assert np.array_equal(frame.pixels > 127, cv2.VideoCapture(str(path)).read()[1] > 127)
    assert not np.array_equal(frame.pixels > 127, image > 127)


def test_odd_sides_are_padded_and_colors_are_kept(tmp_path):
    image = np.full((33, 47, 3), (200, 30, 90), np.uint8)
    source = write_video(tmp_path / "a.mkv", [image], codec="ffv1", pix_fmt="bgr0")
    (frame,) = copy_video(source, tmp_path / "out.mp4")
    (written_frame,) = media.read_frames(tmp_path / "out.mp4")
    assert np.array_equal(frame.pixels, image)
    assert written_frame.pixels.shape == (34, 48, 3)
    assert np.abs(written_frame.pixels - image[0, 0].astype(int)).max() <= 4


def test_a_thermal_video_is_stretched_like_an_image(tmp_path):
    image = np.linspace(7200, 7480, 48 * 64).reshape(48, 64).astype(np.uint16)
    path = write_video(tmp_path / "a.mkv", [image], codec="ffv1", pix_fmt="gray16le")
    (frame,) = media.read_frames(path)
    assert np.abs(frame.pixels[..., 0] - (image - 7200) / 280 * 255).max() < 3


@pytest.mark.parametrize("header_size", [0, 8])
def test_damaged_frames_are_counted_and_the_later_ones_are_read(header_size, tmp_path):
    path = write_video(tmp_path / "a.avi", IMAGES, codec="mjpeg", pix_fmt="yuvj420p")
    data = bytearray(path.read_bytes())
    for position, size in find_packets(path)[5:8]:
        data[position - header_size : position + size] = bytes(header_size + size)
    path.write_bytes(data)
    frames, message = read_damaged_video(path)
    assert get_indices(frames) == [*range(5), *range(8, 20)]
    assert [25 * frame.timestamp for frame in frames] == get_indices(frames)
    assert message == f"{path}: has 3 damaged or missing frames; 17 frames were processed"


@pytest.mark.parametrize(
    ("name", "header_size", "count"), [("a.avi", 8, "8"), ("a.mkv", 0, "at least 1")]
)
def test_a_truncated_video_is_reported_after_its_frames(name, header_size, count, tmp_path):
    path = write_video(tmp_path / name, IMAGES, codec="mjpeg", pix_fmt="yuvj420p")
    path.write_bytes(path.read_bytes()[: find_packets(path)[12][0] - header_size])
    frames, message = read_damaged_video(path)
    assert get_indices(frames) == list(range(12))
    assert f"has {count} damaged" in message
