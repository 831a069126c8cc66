"""The `ffs` command. Each command imports what it needs, so that `--help` starts quickly."""

import json
import logging
import signal
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from ffs_mmdet.tools.process import (
    defer_unused_imports,
    exit_on_input_error,
    exit_without_teardown,
    keep_freed_memory,
)
from ffs_mmdet.utils.errors import InputError

if TYPE_CHECKING:
    from ffs_mmdet.evaluation.results import EvaluationResult

app = typer.Typer(
    help="Outlier-aware object detection.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_DATA_HELP = "a dataset's directory; PATH:SPLIT picks a split"
Model = Annotated[Path, typer.Argument(help="A model directory, or a training's work dir.")]
NewModel = Annotated[Path, typer.Option(metavar="MODEL", help="The model directory to write.")]
_SCORE_NAMES = (
    "msp, max_logit, energy, mahalanobis, knn, vim, react, flow, safe, verifier, "
    "verifier_energy, disagreement"
)
Score = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{_SCORE_NAMES}. Or a plugin's. By default the model's."),
]
FitOn = Annotated[
    str | None,
    typer.Option(metavar="DATA", help="Fit the score on this, in place of the training data."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
TrainingData = Annotated[str, typer.Argument(help="A COCO, VOC, YOLO or KITTI dataset.")]
HoldOut = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS ...", help="Keep these out of training, as outliers."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model.")]
Boxes = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="Your detector's boxes: JSON, COCO results, or a directory of YOLO prediction files.",
    ),
]
Confidence = Annotated[float | None, typer.Option(help="Report boxes from this confidence on.")]
Device = Annotated[
    str | None, typer.Option(metavar="cpu|cuda|cuda:N", help="By default a GPU, if there is one.")
]
BatchSize = Annotated[
    int | None, typer.Option(help="The most images, and the most crops, in one forward pass.")
]


@app.callback()
def _configure_logging() -> None:
    warnings.simplefilter("ignore")
    logger = logging.getLogger("ffs_mmdet")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _print_metrics(result: EvaluationResult, as_json: bool = False) -> None:
    from ffs_mmdet.evaluation.summary import format_result

    print(json.dumps(result, indent=1) if as_json else format_result(result))


def _collect_held_out_classes(context: typer.Context, hold_out: list[str] | None) -> list[str]:
    """The parser leaves the names after the first one of `--hold-out` as extra arguments."""
    if context.args and not hold_out:
        raise InputError(f"one dataset is taken, but {context.args[0]!r} follows it")
    return [*(hold_out or ()), *context.args]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The directory to write.")] = Path("ffs-demo"),
) -> None:
    """Train, evaluate and predict on generated shapes, in about a minute."""
    from ffs_mmdet.api.demo import run_demo

    _print_metrics(run_demo(out))
    print(f"The model is in {out / 'model'}, and images with boxes in {out / 'drawn'}")


@app.command()
def inspect(
    data: Annotated[str, typer.Argument(help=f"The data to check: {_DATA_HELP}.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw labeled samples into this directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a dataset is read: its splits, classes, near-duplicates and flaws."""
    from ffs_mmdet import api
    from ffs_mmdet.api.inspection import SAMPLES_FILE
    from ffs_mmdet.datasets.summary import format_summary

    summary = api.inspect(data, out=out)
    print(json.dumps(summary.to_dict(), indent=1) if as_json else format_summary(summary))
    if out:
        print(f"Labeled samples are in {out / SAMPLES_FILE}", file=sys.stderr)
    if summary.errors:
        raise InputError(f"{data}: cannot read the splits {', '.join(summary.errors)}")


@app.command(context_settings={"allow_extra_args": True})
def train(
    context: typer.Context,
    data: TrainingData,
    out: NewModel,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="ffs, energy, vos, vos_plus, gan, csi, dino, dbea_dino, or a plugin's.",
        ),
    ] = "ffs",
    score: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"{_SCORE_NAMES}. By default verifier_energy with dinov2, and otherwise verifier.",
        ),
    ] = None,
    hold_out: HoldOut = None,
    detector: Annotated[
        str | None,
        typer.Option(
            metavar="dinov2|r50|r18|tiny",
            help="By default dinov2, unless the method or the score needs a ResNet.",
        ),
    ] = None,
    iterations: Annotated[int | None, typer.Option(help="By default, scaled to the data.")] = None,
    seed: int = 0,
    image_size: Annotated[
        int | None, typer.Option(help="The long side in pixels. By default, scaled to the objects.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Images per step. The learning rate is proportional.")
    ] = None,
    confidence: Confidence = None,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Train and calibrate a model on your labeled images."""
    from ffs_mmdet import api

    with redirect_stdout(sys.stderr):
        metrics = api.train(
            data,
            out,
            method=method,
            score=score,
            hold_out=_collect_held_out_classes(context, hold_out),
            detector=detector,
            iterations=iterations,
            seed=seed,
            overwrite=overwrite,
            image_size=image_size,
            batch_size=batch_size,
            confidence=confidence,
            device=device,
        )
    _print_metrics(metrics, as_json)
    print(f"The model is in {out}", file=sys.stderr)


@app.command(context_settings={"allow_extra_args": True})
def fit(
    context: typer.Context,
    data: TrainingData,
    out: NewModel,
    detector: Annotated[
        str | None,
        typer.Option(metavar="hf://NAME", help="A Hugging Face detector: hub name or directory."),
    ] = None,
    boxes: Boxes = None,
    hold_out: HoldOut = None,
    confidence: Confidence = None,
    device: Device = None,
    batch_size: BatchSize = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Add unknown flagging to your own detector: fit and calibrate the verifier alone."""
    from ffs_mmdet import api

    with redirect_stdout(sys.stderr):
        metrics = api.fit(
            data,
            out,
            detector=detector,
            boxes=boxes,
            hold_out=_collect_held_out_classes(context, hold_out),
            confidence=confidence,
            device=device,
            batch_size=batch_size,
            overwrite=overwrite,
        )
    _print_metrics(metrics, as_json)
    print(f"The model is in {out}", file=sys.stderr)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(help="Images, directories and videos.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For predictions.json and drawings.")],
    score: Score = None,
    proposals: Annotated[
        bool, typer.Option(help="Also report unknown objects that no known class was detected on.")
    ] = True,
    drawings: Annotated[bool, typer.Option(help="Draw the boxes.")] = True,
    boxes: Boxes = None,
    confidence: Confidence = None,
    frame_stride: Annotated[int, typer.Option(help="Process every nth frame of a video.")] = 1,
    device: Device = None,
    batch_size: BatchSize = None,
) -> None:
    """Find known and unknown objects."""
    from ffs_mmdet import api

    summary = api.predict(
        model,
        inputs,
        out,
        score=score,
        proposals=proposals,
        drawings=drawings,
        boxes=boxes,
        confidence=confidence,
        frame_stride=frame_stride,
        device=device,
        batch_size=batch_size,
    )
    if not summary.images:
        summary.failures.append(f"no input is readable, so {out} is unchanged")
    else:
        counts = f"{summary.known} known and {summary.unknown} unknown"
        print(f"{counts} on {summary.images} images, in {out}")
    if summary.failures:
        raise InputError("\nerror: ".join(summary.failures))


@app.command()
def review(
    output_directory: Annotated[Path, typer.Argument(help="The --out of `ffs predict`.")],
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default the one that predict used.")
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The inputs' directory. By default the one predict read."),
    ] = None,
    fit_on: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="The training data, if the model does not find it."),
    ] = None,
    limit: Annotated[int, typer.Option(help="The most boxes to group and show.")] = 1000,
    device: Device = None,
    batch_size: BatchSize = None,
) -> None:
    """Group the unknown objects on one HTML page, and write them as COCO pre-labels."""
    from ffs_mmdet import api

    summary = api.review(
        output_directory,
        model=model,
        images=images,
        fit_on=fit_on,
        limit=limit,
        device=device,
        batch_size=batch_size,
    )
    for note in summary.notes:
        print(note, file=sys.stderr)
    print(f"{summary.shown} of {summary.unknown} unknown boxes in {summary.groups} groups")
    print(f"The page is {summary.page}, and the COCO pre-labels are in {summary.prelabels}")
    if summary.failures:
        raise InputError("\nerror: ".join(summary.failures))


@app.command()
def calibrate(
    model: Model,
    inliers: Annotated[
        str | None, typer.Argument(help="A dataset or directory with known objects only.")
    ] = None,
    acceptance: Annotated[
        float | None,
        typer.Option(help="The fraction of them to accept. By default unchanged, or 0.95."),
    ] = None,
    confidence: Confidence = None,
    score: Score = None,
    fit_on: FitOn = None,
    boxes: Boxes = None,
    device: Device = None,
    batch_size: BatchSize = None,
    restore: Annotated[bool, typer.Option("--restore", help="Undo the last calibration.")] = False,
) -> None:
    """Set the threshold between known and unknown, and make this score the model's default."""
    from ffs_mmdet import api
    from ffs_mmdet.evaluation.summary import format_calibration
    from ffs_mmdet.storage.model_directory import read_model

    if restore == (inliers is not None):
        raise InputError("give either INLIERS or --restore")
    previous = read_model(model).calibration
    if inliers is None:
        calibration = api.restore_calibration(model)
    else:
        calibration = api.calibrate(
            model,
            inliers,
            score=score,
            acceptance=acceptance,
            confidence=confidence,
            fit_on=fit_on,
            boxes=boxes,
            device=device,
            batch_size=batch_size,
        )
    if calibration:
        print(format_calibration(calibration.to_dict()))
    if previous:
        print(f"\nBefore, which --restore brings back:\n{format_calibration(previous.to_dict())}")


@app.command()
def evaluate(
    model: Annotated[
        Path, typer.Argument(help="A model directory, a work dir, or a JSON file of boxes.")
    ],
    inliers: Annotated[str, typer.Option(metavar="DATA", help=f"Known objects: {_DATA_HELP}.")],
    outliers: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help=f"Unknown objects: {_DATA_HELP}. Repeatable."),
    ] = None,
    mixed: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Labeled known and unknown objects. Repeatable."),
    ] = None,
    score: Score = None,
    fit_on: FitOn = None,
    protocol: Annotated[
        str,
        typer.Option(metavar="A|B", help="A: boxes above the best-F1 confidence. B: all boxes."),
    ] = "A",
    out: Annotated[
        Path | None, typer.Option(help="Keep the detections files here, and galleries of mistakes.")
    ] = None,
    boxes: Boxes = None,
    confidence: Annotated[
        float | None, typer.Option(help="Replaces the best-F1 confidence of protocol A.")
    ] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    as_json: AsJson = False,
) -> None:
    """Measure mAP on inliers, and how well they are told from each set of outliers."""
    from ffs_mmdet import api

    result = api.evaluate(
        model,
        inliers,
        outliers or (),
        mixed=mixed or (),
        score=score,
        protocol=protocol,
        fit_on=fit_on,
        out=out,
        boxes=boxes,
        confidence=confidence,
        device=device,
        batch_size=batch_size,
    )
    _print_metrics(result, as_json)


@app.command()
def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="A .pth file.")],
    out: NewModel,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="Each class in order, where the checkpoint does not tell."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="Its MMDetection config, where it holds none.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="A plugin's backend, for its own checkpoints.")
    ] = "mmdetection",
) -> None:
    """Make a model directory of a two-stage MMDetection checkpoint, or of the FFS authors'."""
    from ffs_mmdet import api

    api.import_checkpoint(checkpoint, out, classes=classes or (), config=config, backend=backend)
    print(f"The model is in {out}")


def _exit_on_signal(signal_number: int, _frame: FrameType | None) -> None:
    """Raise `SystemExit`, so that `finally` blocks remove partial files."""
    # A repeated signal must not interrupt that cleanup.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + signal_number)


def _install_signal_handlers() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)  # Windows has no SIGHUP
        # `nohup` and background jobs start with some signals ignored.
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _exit_on_signal)


def main() -> None:
    _install_signal_handlers()
    keep_freed_memory()
    defer_unused_imports()
    with exit_without_teardown(), exit_on_input_error():
        app()
