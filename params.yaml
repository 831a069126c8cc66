# The `demo` profile: generated scenes and clips. It says nothing about the methods' merit.
profile: demo
# Paths are relative to this file.
root: .
work: work_dirs/demo
results: benchmarks/results/demo
seeds: [0]
# GPUs, or CPU processes, that share each batch.
processes: 1
# The device type that trains, which is part of each run's hash: cpu, cuda, or auto for this machine's.
device: auto
timed_steps: 15

# Your own methods, as `name: CONFIG.py` or `name: REGISTERED_SYNTHESIZER`. Each joins the tables,
# on these setups. A registered synthesizer is also a valid METHOD in `runs`.
own_methods: {}
own_setups: [tiny_demo, tiny_demo-clips]

# Config overrides, in this order, for `all` runs, a SETUP, a METHOD or a METHOD.SETUP:
# {ffs: {model: {roi_head: {alpha: 0.2}}}}
options: {}

# The setups of configs/_base_/setups that the runs use.
generated_setups: [tiny_demo, tiny_demo-clips]
real_setups: []
# Which of them substitutes for each of the paper's.
stands_for:
  regnetx_voc: tiny_demo
  r50_voc: tiny_demo
  regnetx_bdd: tiny_demo-clips
  regnetx_ytvis: tiny_demo-clips
  r50_ytvis: tiny_demo-clips

# The leaderboard's scores, built in or registered. The verifier is omitted, as it needs a download.
scores: [msp, max_logit, energy, mahalanobis, knn, vim, react, flow, safe]
# Each setup's labeled images with known objects: mixed with unknown ones, or of another dataset.
mixed: {tiny_demo: ["@mixed-shapes"]}
# Groups of classes, which the variant of that name keeps out of training.
held_out: {tiny_demo: {far: [triangle]}}
# A fixed third of these serves `tuning` and the control, and every other target excludes it.
tuning_sources: ["@unknown-shapes"]
# By outlier set: a dataset that serves tuning in place of its third, if the data root has it.
tuning_substitutes: {}

# Runs that use only the first seed.
one_seed_runs: []
# TARGET/METHOD.SETUP[.VARIANT[+VARIANT]]. Runs that resolve to the same config are trained once.
runs:
  - headline/energy.tiny_demo
  - headline/ffs.tiny_demo
  - table1/gan.tiny_demo
  - table1/energy.tiny_demo
  - table1/csi.tiny_demo
  - table1/vos.tiny_demo
  - table1/ffs.tiny_demo
  - table2/gan.tiny_demo-clips
  - table2/energy.tiny_demo-clips
  - table2/csi.tiny_demo-clips
  - table2/stud.tiny_demo-clips
  - table2/ffs.tiny_demo-clips
  - table3/vos.tiny_demo
  - table3/ffs.tiny_demo
  - table3/stud.tiny_demo-clips
  - table3/ffs.tiny_demo-clips
  - table4/energy.tiny_demo
  - table4/vos.tiny_demo
  - table4/vos_plus.tiny_demo
  - table4/ffs.tiny_demo
  - table5/ffs.tiny_demo.flow_nice
  - table5/ffs.tiny_demo.flow_realnvp
  - table5/ffs.tiny_demo.flow_glow
  - table5/ffs.tiny_demo.flow_gin
  - table6/ffs.tiny_demo.loss_ce
  - table6/ffs.tiny_demo.loss_jsd
  - table6/ffs.tiny_demo.loss_hinge
  - table6/ffs.tiny_demo.loss_bce
  - recipes/ffs.tiny_demo.recipe_released
  - recipes/ffs.tiny_demo.recipe_original
  - recipes/ffs.tiny_demo.recipe_paper
  - table7/ffs.tiny_demo.projection_1x0.5
  - table7/ffs.tiny_demo.projection_4x0.5
  - table7/ffs.tiny_demo.projection_4x0.1
  - table7/ffs.tiny_demo
  - table_m/ffs.tiny_demo.blocks_1
  - table_m/ffs.tiny_demo.blocks_2
  - table_m/ffs.tiny_demo.blocks_4
  - fair/energy.tiny_demo.fair
  - fair/gan.tiny_demo.fair
  - fair/csi.tiny_demo.fair
  - fair/vos.tiny_demo.fair
  - fair/vos_plus.tiny_demo.fair
  - fair/ffs.tiny_demo.fair
  - fair/energy.tiny_demo-clips.fair
  - fair/gan.tiny_demo-clips.fair
  - fair/csi.tiny_demo-clips.fair
  - fair/stud.tiny_demo-clips.fair
  - fair/ffs.tiny_demo-clips.fair
  - timing/energy.tiny_demo
  - timing/gan.tiny_demo
  - timing/csi.tiny_demo
  - timing/vos.tiny_demo
  - timing/vos_plus.tiny_demo
  - timing/ffs.tiny_demo
  - timing/stud.tiny_demo-clips
  - timing/ffs.tiny_demo-clips
  - figure1/vos.tiny_demo
  - figure1/ffs.tiny_demo
  - figure3/ffs.tiny_demo.k_10
  - figure3/ffs.tiny_demo.k_200
  - figure3/ffs.tiny_demo.s_1
  - figure3/ffs.tiny_demo.s_10
  - figure4/vos.tiny_demo
  - figure4/ffs.tiny_demo
  - figure5/ffs.tiny_demo.depth_2
  - figure5/ffs.tiny_demo.depth_3
  - figure5/ffs.tiny_demo.width_32
  - figure5/ffs.tiny_demo.width_128
  - figure5/ffs.tiny_demo.blocks_1
  - figure5/ffs.tiny_demo.blocks_2
  - figure5/ffs.tiny_demo.blocks_4
  - figure5/ffs.tiny_demo.batch_2
  - figure5/ffs.tiny_demo.batch_4
  - figure5/ffs.tiny_demo.alpha_0.1
  - figure5/ffs.tiny_demo.alpha_1
  - figure5/ffs.tiny_demo.projection_1x0.5
  - figure5/ffs.tiny_demo.projection_4x0.5
  - figure6/vos.tiny_demo
  - figure6/ffs.tiny_demo
  - figure7/stud.tiny_demo-clips
  - figure7/ffs.tiny_demo-clips
  - figure8/stud.tiny_demo-clips
  - figure8/ffs.tiny_demo-clips
  - tuning/ffs.tiny_demo.alpha_0.1
  - tuning/ffs.tiny_demo.alpha_1
  - score_tuning/ffs.tiny_demo
  - differences/energy.tiny_demo
  - differences/vos.tiny_demo
  - differences/ffs.tiny_demo
  - differences/energy.tiny_demo.control
  - checks/energy.tiny_demo
  - checks/vos.tiny_demo
  - checks/ffs.tiny_demo
  - checks/energy.tiny_demo.control
  - leaderboard/energy.tiny_demo
  - leaderboard/gan.tiny_demo
  - leaderboard/csi.tiny_demo
  - leaderboard/vos.tiny_demo
  - leaderboard/vos_plus.tiny_demo
  - leaderboard/ffs.tiny_demo
  - leaderboard/dbea_dino.tiny_demo
  - situation_monitor/dino.tiny_demo
  - situation_monitor/dbea_dino.tiny_demo
  - situation_monitor/ffs.tiny_demo
  - situation_monitor/dino.tiny_demo.far
  - situation_monitor/dbea_dino.tiny_demo.far
