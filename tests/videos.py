"""Small videos with known frames and timestamps."""

from fractions import Fraction

import av
import numpy as np


def write_video(
    path,
    images,
    *,
    codec="libx264",
    rate=25,
    milliseconds=None,
    rotation=0,
    audio_seconds=0,
    **args,
):
    """`milliseconds` gives each frame's timestamp. `args` are attributes of the video stream."""
    time_base = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
    with av.open(str(path), "w") as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream(codec, rate, width=width, height=height, **args)
        stream.codec_context.time_base = time_base
        if rotation:
            stream.set_display_rotation(rotation)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for pts, image in zip(milliseconds or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24" if image.ndim == 3 else "gray16le")
            frame.pts, frame.time_base = pts, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def probe_video(path):
    """Return the codec, the duration and the frames' timestamps in seconds."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        timestamps = [frame.time for frame in container.decode(stream)]
        return stream.name, container.duration / av.time_base, timestamps
