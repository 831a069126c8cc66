_base_ = ["../_base_/setups/regnetx_bdd.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(type="RegularisedFasterRCNN", regulariser=dict(type="CSI"))
