_base_ = ["../_base_/setups/r50_voc.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer")))
train_cfg = dict(max_iters=24_000)
