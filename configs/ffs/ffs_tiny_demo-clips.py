_base_ = ["../_base_/setups/tiny_demo-clips.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer", flow=dict(width=128))))
