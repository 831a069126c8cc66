_base_ = ["../_base_/setups/dinov2_voc-mini.py"]
