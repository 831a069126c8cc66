_base_ = ["../_base_/setups/tiny_demo-clips.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(type="RegularisedFasterRCNN", regulariser=dict(type="GAN", width=16))
