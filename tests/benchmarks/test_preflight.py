"""`stage check`, and the argument handling of every stage command."""

import subprocess

import pytest

from benchmarks.commands import COMMANDS, parse_arguments, run_command
from benchmarks.preflight import parse_dvc_targets
from benchmarks.runs.inputs import DataRequest, inspect_dataset
from benchmarks.stages import select_runs
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.utils.errors import InputError
from tests import layouts
from tests.benchmarks.profiles import copy_profile


@pytest.fixture
def paper(tmp_path, monkeypatch):
    """The paper profile, with an empty data root and weight cache."""
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "data"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return copy_profile("paper", tmp_path)


def test_check_lists_every_missing_input_at_once(paper, tmp_path, capsys):
    layouts.write_voc(tmp_path / "data")
    (tmp_path / "data/VOCdevkit/VOC2007/ImageSets/Main/test.txt").unlink()
    with pytest.raises(InputError) as caught:
        run_command(paper, "check", "table1", "table2")
    message = str(caught.value)
    directories = ["VOCdevkit", "coco", "openimages", "bdd100k", "nuimages", "youtube_vis_2021"]
    weights = ["open-mmlab://detectron2/resnet50_caffe", "open-mmlab://regnetx_4.0gf"]
    headings = [paragraph.partition("\n")[0] for paragraph in message.split("\n\n")[1:]]
    assert headings == [*directories, *weights]
    assert message.count("make data DATASETS=") >= len(directories)
    assert "has no split 'test'\n" in message
    assert ":trainval" not in message
    assert capsys.readouterr().out.splitlines()[2].split()[-3:] == ["8", "16,551", "-16,543"]


@pytest.mark.parametrize(
    ("role", "source", "pattern"),
    [
        ("train", "VOCdevkit/VOC2007:trainval", "VOC2007/JPEGImages/*"),
        ("train", "VOCdevkit/VOC2007:trainval", "VOC2007/Annotations/*"),
        ("inliers", "VOCdevkit/VOC2007:test", "VOC2007/JPEGImages/*"),
        ("outliers", "coco", "val2017/*"),
        ("mixed", "coco", "val2017/*"),
    ],
)
def test_an_incomplete_download_is_refused(role, source, pattern, paper, tmp_path):
    layouts.write_voc(tmp_path / "data")
    layouts.write_coco(tmp_path / "data")
    classes = tuple(load_packaged_config("r50_voc").classes)
    request = DataRequest(role, source, classes)
    assert "error" not in inspect_dataset(request)
    errors = []
    for file in list((tmp_path / "data").rglob(pattern)):
        moved = file.rename(tmp_path / "moved")
        errors.append(inspect_dataset(request).get("error"))
        moved.rename(file)
    assert any("is incomplete (1 flawed" in error for error in filter(None, errors))


def test_check_ignores_other_targets(paper, native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    weights = tmp_path / "backbone.pth"
    options = {"all": {"model.backbone.init_cfg.checkpoint": str(weights)}}
    runs = ["table4/ffs.regnetx_voc", "table2/ffs.regnetx_bdd"]
    options["stud"] = {"test_dataloader.dataset.outliers": ["absent"]}
    profile = copy_profile(
        "paper", tmp_path, options=options, runs=[*runs, "table2/stud.r50_ytvis"]
    )
    with pytest.raises(InputError, match=r"backbone\.pth: no such checkpoint"):
        run_command(profile, "check", "table4")
    weights.touch()
    run_command(profile, "check", "table4")
    with pytest.raises(InputError, match="absent: is missing"):
        run_command(profile, "check", "table2")


def test_slurm_refuses_missing_data_before_starting_any_process(paper, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    with pytest.raises(InputError, match="VOC2012:trainval"):
        run_command(paper, "slurm", "table4", "--gres=gpu:4")


def test_report_selects_the_runs_of_its_tables(paper):
    expected = {*(f"table{number}" for number in range(1, 8)), "table_m", "timing"}
    assert {run.target for run in select_runs(paper, ["report"])} == expected


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("repro", []),
        ("repro -f benchmarks/paper/dvc.yaml", []),
        ("--wait-for-lock repro benchmarks/paper/dvc.yaml:table1 figure3", ["table1", "figure3"]),
        ("exp run -n table2 headline -S seeds=[0]", ["headline"]),
        ("repro plan", None),
    ],
)
def test_dvc_targets_are_parsed(command_line, expected):
    assert parse_dvc_targets(command_line.split()) == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_help_exits_before_the_command_runs(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: stage {command}")


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("", "required: COMMAND"),
        ("plan extra", "unrecognized arguments: extra"),
        ("write-table table9", "invalid choice: 'table9'"),
        ("run table1/ffs.r50_voc one", "invalid int value"),
        ("rehearse --steps=1", "must be an integer >= 2"),
        ("run table1/ffs.r50_voc 7", "has no plan for seed 7"),
        ("check table9", "no target 'table9'"),
    ],
)
def test_bad_arguments_give_a_message(command_line, expected, paper, capsys):
    with pytest.raises((SystemExit, InputError)) as caught:
        run_command(paper, *command_line.split())
    assert expected in f"{caught.value}{capsys.readouterr().err}"
