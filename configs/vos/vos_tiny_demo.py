_base_ = ["../_base_/setups/tiny_demo.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(roi_head=dict(synthesizer=dict(type="GaussianSynthesizer", queue_length=100)))
