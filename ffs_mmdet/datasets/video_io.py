"""Decoding videos to timed frames, and encoding those as H.264."""

import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Self

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace

from ffs_mmdet.datasets.bit_depth import convert_to_8_bits
from ffs_mmdet.datasets.image_io import MAX_PIXELS
from ffs_mmdet.structures.frames import Frame
from ffs_mmdet.utils.errors import InputError

_DEFAULT_FRAME_RATE = 25
_TIME_BASE = Fraction(1, 90_000)
# Without B-frames, packets stay in display order, and an MP4 stores each duration exactly.
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_AVCOL_SPC_BT709 = 1
_AVI_CHUNK_HEADER_SIZE = 8


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield every frame that decodes. A damaged video then raises an error with the counts."""
    try:
        with av.open(str(path.absolute())) as container:
            yield from _VideoReader(path, container).read_frames()
    except av.FFmpegError as error:
        raise InputError(f"{path}: cannot be read as a video ({error.strerror})") from error


def read_codec_name(path: Path) -> str | None:
    """Return FFmpeg's name for the video's codec, or None if the file is no video."""
    try:
        with av.open(str(path.absolute())) as container:
            return next((stream.name for stream in container.streams.video), None)
    except av.FFmpegError:
        return None


class _VideoReader:
    def __init__(self, path: Path, container: InputContainer) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise InputError(f"{path}: cannot be read as a video (no decodable video stream)")
        if stream.width * stream.height > MAX_PIXELS:
            raise InputError(f"{path}: has more than {MAX_PIXELS:,} pixels per frame")
        self._path, self._container, self._stream = path, container, stream
        self._is_avi = container.format.name == "avi"
        self._damaged_count = self._discontinuity_count = 0
        self._has_container_error = False

    def read_frames(self) -> Iterator[Frame]:
        stream = self._stream
        clock = _FrameClock(stream)
        ratio = stream.sample_aspect_ratio
        pixel_aspect_ratio = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
        frame_count = 0
        for frame in self._decode_frames():
            quarter_turns = round(frame.rotation / 90)
            yield Frame(
                np.ascontiguousarray(np.rot90(_convert_to_rgb(frame), quarter_turns)),
                frame_count,
                *clock.advance(frame),
                1 / pixel_aspect_ratio if quarter_turns % 2 else pixel_aspect_ratio,
            )
            frame_count += 1
        if frame_count == 0:
            raise InputError(f"{self._path}: cannot be read as a video (no frame decodes)")
        # MPEG-TS flags a packet both where data is lost and where recordings were concatenated.
        has_lost_packets = self._discontinuity_count > clock.restart_count
        is_lower_bound = self._has_container_error or has_lost_packets
        if self._damaged_count or is_lower_bound:
            count = (
                f"at least {self._damaged_count or 1}" if is_lower_bound else self._damaged_count
            )
            raise InputError(
                f"{self._path}: has {count} damaged or missing frames; "
                f"{frame_count} frames were processed"
            )

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        # AVI stores no presentation times, so FFmpeg's are out of order where there are B-frames.
        avi_timestamps: list[int] = []
        for packet in self._read_packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._damaged_count += 1
                continue
            if self._is_avi and packet is not None and packet.dts is not None:
                heapq.heappush(avi_timestamps, packet.dts)
            for frame in frames:
                self._damaged_count += bool(frame.is_corrupt or frame.decode_error_flags)
                if avi_timestamps:
                    frame.pts = heapq.heappop(avi_timestamps)
                yield frame

    def _read_packets(self) -> Iterator[av.Packet[av.VideoStream] | None]:
        """Yield the stream's packets, then None to flush the decoder. Count the missing ones."""
        stream = self._stream
        # MP4 and AVI index every packet; other containers index key frames at most.
        indexed_count = len(stream.index_entries)
        avi_index = {
            entry.pos + _AVI_CHUNK_HEADER_SIZE: entry.timestamp
            for entry in (stream.index_entries if self._is_avi else ())
        }
        packets = self._container.demux(stream)
        packet_count = end_timestamp = 0
        while packet := self._read_packet(packets):
            packet_count += 1
            self._discontinuity_count += packet.is_corrupt
            # The AVI demuxer counts chunks, so its timestamps are too early after a lost one.
            packet.dts = avi_index.get(packet.pos or 0, packet.dts)
            end_timestamp = (packet.dts or 0) + 1
            yield packet
        yield None
        missing_count = indexed_count - packet_count
        # An AVI's index is at its end. If that is cut off, the header still has the frame count.
        if self._is_avi and indexed_count < min(packet_count, stream.frames):
            missing_count = stream.frames - end_timestamp
        self._damaged_count += max(0, missing_count)

    def _read_packet(
        self, packets: Iterator[av.Packet[av.VideoStream]]
    ) -> av.Packet[av.VideoStream] | None:
        with _capture_errors() as errors:
            try:
                packet = next((packet for packet in packets if packet.size), None)
            except av.FFmpegError:
                packet, self._has_container_error = None, True
        # The Matroska demuxer skips damaged data, and reports that only in the log.
        format_name = self._container.format.name
        self._has_container_error |= any(source == format_name for _, source, _ in errors)
        return packet


@contextmanager
def _capture_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's error messages of this thread as (level, source, text)."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)


class _FrameClock:
    """Converts stream timestamps to seconds that start at 0 and never decrease."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
        rate = stream.guessed_rate or Fraction(_DEFAULT_FRAME_RATE)
        self._default_duration = Fraction(rate.denominator, rate.numerator)
        self._offset = -(stream.start_time or 0) * self._time_base
        self._previous_start = self._previous_end = Fraction(0)
        self.restart_count = 0

    def advance(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """Return the timestamp and duration of the next frame."""
        start = self._previous_end
        if frame.pts is not None:
            stated_start = frame.pts * self._time_base + self._offset
            if stated_start >= self._previous_start:
                start = stated_start
            else:
                # Timestamps restart where recordings were concatenated.
                self._offset += start - stated_start
                self.restart_count += 1
        duration = max(0, frame.duration) * self._time_base or self._default_duration
        self._previous_start, self._previous_end = start, start + duration
        return start, duration


def _convert_to_rgb(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        return np.dstack([convert_to_8_bits(frame.to_ndarray(format="gray16le"))] * 3)
    return frame.to_ndarray(format="rgb24")


class VideoWriter:
    """Writes frames at their timestamps to an H.264 MP4 of the first frame's size."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        self._stream: av.VideoStream | None = None
        self._previous_pts = -1
        self._duration_by_pts: dict[int | None, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._container:
            if self._stream and error is None:
                self._encode_frame(self._stream, None)

    def write_frame(self, frame: Frame) -> None:
        """Raise `OSError` if the file cannot be written or the encoder rejects the frame."""
        try:
            self._write_frame(frame)
        except av.FFmpegError as error:
            self._stream = None  # flushing it would fail again
            raise OSError(error.errno, error.strerror, error.filename) from error

    def _write_frame(self, frame: Frame) -> None:
        # Players expect 4:2:0 chroma, which needs even sides.
        height, width = frame.pixels.shape[:2]
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        image = av.VideoFrame.from_ndarray(pixels, "rgb24")
        stream = self._stream = self._stream or self._add_stream(frame, image.width, image.height)
        image = image.reformat(
            stream.width,
            stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        pts = max(self._previous_pts + 1, round((frame.timestamp or 0) / _TIME_BASE))
        image.pts = self._previous_pts = pts
        image.time_base = _TIME_BASE
        self._duration_by_pts[pts] = max(1, round(frame.duration / _TIME_BASE))
        self._encode_frame(stream, image)

    def _add_stream(self, frame: Frame, width: int, height: int) -> av.VideoStream:
        rate = (1 / frame.duration).limit_denominator(1001) or _DEFAULT_FRAME_RATE
        stream = self._container.add_stream("h264", rate, _ENCODER_OPTIONS)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        encoder = stream.codec_context
        stream.time_base = encoder.time_base = _TIME_BASE
        encoder.sample_aspect_ratio = frame.pixel_aspect_ratio
        encoder.colorspace, encoder.color_range = _AVCOL_SPC_BT709, ColorRange.MPEG
        self._container.start_encoding()
        return stream

    def _encode_frame(self, stream: av.VideoStream, image: av.VideoFrame | None) -> None:
        for packet in stream.encode(image):
            packet.duration = self._duration_by_pts.pop(packet.pts)
            self._container.mux(packet)
