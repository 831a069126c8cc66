_base_ = ["../_base_/setups/r50_voc.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(roi_head=dict(synthesizer=dict(type="RejectingGaussianSynthesizer")))
