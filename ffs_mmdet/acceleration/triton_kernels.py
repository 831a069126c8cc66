"""The Triton kernels behind `gpu_operators`. Feature maps are channels-last."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["pixel_count"])
def add_and_activate(
    outputs: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    pixel_count: tl.tensor,
    channel_count: tl.tensor,
    RELU: tl.constexpr,
    PIXEL_BLOCK: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
) -> None:
    """Updates `outputs` in-place. `shortcut` may be None."""
    block, blocks_per_pixel = tl.program_id(0).to(tl.int64), tl.cdiv(channel_count, CHANNEL_BLOCK)
    pixels = block // blocks_per_pixel * PIXEL_BLOCK + tl.arange(0, PIXEL_BLOCK)[:, None]
    channels = block % blocks_per_pixel * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)[None, :]
    offsets = pixels * channel_count + channels
    mask = (pixels < pixel_count) & (channels < channel_count)
    values = tl.load(outputs + offsets, mask).to(tl.float32)
    values += tl.load(bias + channels, channels < channel_count).to(tl.float32)
    if shortcut is not None:
        values += tl.load(shortcut + offsets, mask).to(tl.float32)
    if RELU:
        # `maximum` would replace NaN by 0, and hide a diverged training.
        values = tl.where(values < 0, 0.0, values)
    tl.store(outputs + offsets, values, mask)


@triton.jit(do_not_specialize=["box_count"])
def suppress_sorted_boxes(
    boxes: tl.tensor,
    keep_mask: tl.tensor,
    box_count: tl.tensor,
    iou_threshold: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Greedy NMS of one group of boxes per program. Updates `keep_mask` in-place."""
    boxes += tl.program_id(0) * box_count * 4
    keep_mask += tl.program_id(0) * box_count
    indices = tl.arange(0, BLOCK)
    mask = indices < box_count
    lefts, tops, rights, bottoms = _load_corners(boxes + 4 * tl.where(mask, indices, 0))
    areas = (rights - lefts) * (bottoms - tops)
    is_kept = tl.load(keep_mask + indices, mask, 0) != 0
    index = tl.min(tl.where(is_kept, indices, box_count))
    while index < box_count:
        left, top, right, bottom = _load_corners(boxes + 4 * index)
        widths = tl.maximum(tl.minimum(rights, right) - tl.maximum(lefts, left), 0.0)
        heights = tl.maximum(tl.minimum(bottoms, bottom) - tl.maximum(tops, top), 0.0)
        intersections = widths * heights
        unions = areas + (right - left) * (bottom - top) - intersections
        is_kept &= (indices <= index) | (intersections <= iou_threshold * unions)
        index = tl.min(tl.where(is_kept & (indices > index), indices, box_count))
    tl.store(keep_mask + indices, is_kept, mask)


@triton.jit(do_not_specialize=["level", "height", "width"])
def align_rois(
    features: tl.tensor,
    pooled: tl.tensor,
    boxes: tl.tensor,
    box_levels: tl.tensor,
    level: tl.tensor,
    scale: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    ROW_COUNT: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
    SAMPLING_RATIO: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One row of bins per program, for the boxes of `level`. The grid is (boxes, rows, images).

    With `BACKWARD`, both tensors are gradients, and `pooled` is added into `features`.
    """
    row, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    box = image * tl.num_programs(0) + tl.program_id(0)
    if tl.load(box_levels + box) == level:
        channels = tl.arange(0, BLOCK)
        mask = channels < CHANNEL_COUNT
        features += image * height * width * CHANNEL_COUNT
        pooled += (box * ROW_COUNT + row) * COLUMN_COUNT * CHANNEL_COUNT
        left, top, right, bottom = _load_corners(boxes + 4 * box)
        y_axis = _sample_bin(top * scale, bottom * scale, row, ROW_COUNT, SAMPLING_RATIO)
        y_start, y_end = _find_pixel_range(y_axis, height)
        for column in range(COLUMN_COUNT):
            x_axis = _sample_bin(left * scale, right * scale, column, COLUMN_COUNT, SAMPLING_RATIO)
            x_start, x_end = _find_pixel_range(x_axis, width)
            bin_pointers = pooled + column * CHANNEL_COUNT + channels
            values = tl.zeros([BLOCK], tl.float32)
            if BACKWARD:
                values += tl.load(bin_pointers, mask)
            for y in range(y_start, y_end):
                y_weight = _compute_pixel_weight(y_axis, y, height)
                for x in range(x_start, x_end):
                    weight = y_weight * _compute_pixel_weight(x_axis, x, width)
                    pointers = features + (y * width + x) * CHANNEL_COUNT + channels
                    if BACKWARD:
                        tl.atomic_add(pointers, weight * values, mask, sem="relaxed")
                    else:
                        values += weight * tl.load(pointers, mask).to(tl.float32)
            if not BACKWARD:
                tl.store(bin_pointers, values, mask)


@triton.jit
def _load_corners(box: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)


@triton.jit
def _sample_bin(
    start: tl.tensor,
    end: tl.tensor,
    index: tl.tensor,
    BIN_COUNT: tl.constexpr,
    SAMPLING_RATIO: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return a bin's first sample point along one axis, the points' spacing, and their count."""
    bin_size = tl.div_rn(end - start, tl.full((), BIN_COUNT, tl.float32))
    count = tl.where(SAMPLING_RATIO > 0, SAMPLING_RATIO, tl.ceil(bin_size).to(tl.int32))
    spacing = bin_size / tl.maximum(count, 1)
    return start - 0.5 + index * bin_size + 0.5 * spacing, spacing, count


@triton.jit
def _find_pixel_range(axis: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, ...]:
    first_point, spacing, count = axis
    first_pixel = tl.minimum(tl.maximum(first_point.to(tl.int32), 0), size - 1)
    last_pixel = tl.maximum((first_point + (count - 1) * spacing).to(tl.int32), 0) + 1
    return first_pixel, tl.minimum(last_pixel + 1, size)


@triton.jit
def _compute_pixel_weight(axis: tl.tensor, pixel: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The mean of the pixel's interpolation weights over the sample points."""
    first_point, spacing, count = axis
    total = 0.0
    for index in range(count):
        point = first_point + index * spacing
        distance = tl.abs(tl.minimum(tl.maximum(point, 0.0), size - 1.0) - pixel)
        total += tl.where((point >= -1) & (point <= size), tl.maximum(1 - distance, 0.0), 0.0)
    return total / tl.maximum(count, 1)
