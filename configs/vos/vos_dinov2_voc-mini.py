_base_ = ["../_base_/setups/dinov2_voc-mini.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(roi_head=dict(synthesizer=dict(type="GaussianSynthesizer", queue_length=300)))
