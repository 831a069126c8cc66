_base_ = ["../_base_/setups/tiny_demo.py"]
