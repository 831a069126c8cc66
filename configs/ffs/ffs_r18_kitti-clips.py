# The flow's subnetworks are twice as wide as the features, as in the paper.
_base_ = ["../_base_/setups/r18_kitti-clips.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer", flow=dict(width=1024))))
