_base_ = ["../../configs/energy/energy_tiny_demo.py"]
custom_imports = dict(imports=["docs.example.noise_method"])
model = dict(roi_head=dict(synthesizer=dict(type="NoiseSynthesizer")))
