# The flow's subnetworks are twice as wide as the features, as in the paper.
_base_ = ["../_base_/setups/dinov2_voc-mini.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer", flow=dict(width=512))))
