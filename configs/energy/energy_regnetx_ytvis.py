_base_ = ["../_base_/setups/regnetx_ytvis.py"]
