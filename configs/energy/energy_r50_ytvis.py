_base_ = ["../_base_/setups/r50_ytvis.py"]
