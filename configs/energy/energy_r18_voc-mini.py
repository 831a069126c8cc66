_base_ = ["../_base_/setups/r18_voc-mini.py"]
