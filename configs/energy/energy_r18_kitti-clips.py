_base_ = ["../_base_/setups/r18_kitti-clips.py"]
