_base_ = ["../_base_/setups/r18_voc-mini.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(roi_head=dict(synthesizer=dict(type="RejectingGaussianSynthesizer", queue_length=300)))
