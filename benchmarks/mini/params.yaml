# The `mini` profile: real photographs and a small detector. The root's params.yaml explains each key.
profile: mini
root: ../..
work: ../../work_dirs/mini
results: ../results/mini
seeds: [0, 1, 2]
processes: 1
device: auto
timed_steps: 8
own_methods: {}
own_setups: [r18_voc-mini]
options:
  # The learning rate stays at its peak until the regularizers start. The weights are those that `tuning`
  # chose. docs/findings.md gives the reasons.
  energy: &study
    train_cfg.max_iters: 1200
    model.roi_head.start_iter: 1000
    model.backbone.frozen_stages: 2
    param_scheduler:
      - {type: LinearLR, by_epoch: false, start_factor: 0.02, end: 50}
      - {type: LinearLR, by_epoch: false, start_factor: 1, end_factor: 0, begin: 1000, end: 1200}
    train_dataloader.dataset.pipeline.1.scale: 256
    test_dataloader.dataset.pipeline.1.scale: 256
  vos: {<<: *study, model.roi_head.alpha: 0.3}
  vos_plus: {<<: *study, model.roi_head.alpha: 0.3}
  ffs: {<<: *study, model.roi_head.alpha: 1.0}
  gan: {<<: *study, model.regulariser_waits: true, model.regulariser.weight: 0.15}
  csi:
    <<: *study
    model.regulariser_waits: true
    model.regulariser.rotation_weight: 0.3
    model.regulariser.contrast_weight: 0.3
generated_setups: []
real_setups: [r18_voc-mini, r18_kitti, dinov2_voc-mini]
stands_for: {regnetx_voc: r18_voc-mini, r50_voc: r18_voc-mini}
scores: [msp, max_logit, energy, mahalanobis, knn, vim, react, flow, safe, verifier]
mixed: {r18_voc-mini: [coco]}
held_out:
  r18_kitti: {near: [Van, Truck], far: [Pedestrian, Person_sitting, Cyclist]}
tuning_sources: ["VOCdevkit/VOC2007:val", coco]
tuning_substitutes: {}
runs:
  - headline/energy.r18_voc-mini
  - headline/vos.r18_voc-mini
  - headline/ffs.r18_voc-mini
  - table1/energy.r18_voc-mini
  - table1/vos.r18_voc-mini
  - table1/ffs.r18_voc-mini
  - table4/energy.r18_voc-mini
  - table4/vos.r18_voc-mini
  - table4/vos_plus.r18_voc-mini
  - table4/ffs.r18_voc-mini
  - fair/energy.r18_voc-mini.fair
  - fair/vos.r18_voc-mini.fair
  - fair/vos_plus.r18_voc-mini.fair
  - fair/ffs.r18_voc-mini.fair
  - recipes/ffs.r18_voc-mini.recipe_released
  - recipes/ffs.r18_voc-mini.recipe_original
  - recipes/ffs.r18_voc-mini.recipe_paper
  - differences/energy.r18_voc-mini
  - differences/vos.r18_voc-mini
  - differences/vos_plus.r18_voc-mini
  - differences/ffs.r18_voc-mini
  - differences/energy.r18_voc-mini.control+alpha_1
  - checks/energy.r18_voc-mini
  - checks/vos.r18_voc-mini
  - checks/vos_plus.r18_voc-mini
  - checks/ffs.r18_voc-mini
  - checks/energy.r18_voc-mini.control+alpha_1
  - leaderboard/energy.r18_voc-mini
  - leaderboard/vos.r18_voc-mini
  - leaderboard/ffs.r18_voc-mini
  - situation_monitor/ffs.r18_voc-mini
one_seed_runs:
  - tuning/energy.r18_voc-mini
  - tuning/gan.r18_voc-mini.alpha_0.05
  - tuning/gan.r18_voc-mini.alpha_0.15
  - tuning/gan.r18_voc-mini.alpha_0.5
  - tuning/csi.r18_voc-mini.alpha_0.1
  - tuning/csi.r18_voc-mini.alpha_0.3
  - tuning/csi.r18_voc-mini.alpha_1
  - tuning/vos.r18_voc-mini.alpha_0.1
  - tuning/vos.r18_voc-mini.alpha_0.3
  - tuning/vos.r18_voc-mini.alpha_1
  - tuning/vos_plus.r18_voc-mini.alpha_0.1
  - tuning/vos_plus.r18_voc-mini.alpha_0.3
  - tuning/vos_plus.r18_voc-mini.alpha_1
  - tuning/ffs.r18_voc-mini.alpha_0.1
  - tuning/ffs.r18_voc-mini.alpha_1
  - tuning/ffs.r18_voc-mini.alpha_10
  - table1/gan.r18_voc-mini
  - table1/csi.r18_voc-mini
  - fair/gan.r18_voc-mini.fair
  - fair/csi.r18_voc-mini.fair
  - differences/vos.r18_voc-mini.alpha_1
  - table5/ffs.r18_voc-mini.flow_nice
  - table5/ffs.r18_voc-mini.flow_realnvp
  - table5/ffs.r18_voc-mini.flow_glow
  - table5/ffs.r18_voc-mini.flow_gin
  - table6/ffs.r18_voc-mini.loss_ce
  - table6/ffs.r18_voc-mini.loss_jsd
  - table6/ffs.r18_voc-mini.loss_hinge
  - table6/ffs.r18_voc-mini.loss_bce
  - table_m/ffs.r18_voc-mini.blocks_1
  - table_m/ffs.r18_voc-mini.blocks_2
  - table_m/ffs.r18_voc-mini.blocks_4
  - timing/energy.r18_voc-mini
  - timing/gan.r18_voc-mini
  - timing/csi.r18_voc-mini
  - timing/vos.r18_voc-mini
  - timing/vos_plus.r18_voc-mini
  - timing/ffs.r18_voc-mini
  - figure1/vos.r18_voc-mini
  - figure1/ffs.r18_voc-mini
  - figure4/vos.r18_voc-mini
  - figure4/ffs.r18_voc-mini
  - figure6/vos.r18_voc-mini
  - figure6/ffs.r18_voc-mini
  - situation_monitor/dino.r18_kitti
  - situation_monitor/dbea_dino.r18_kitti
  - situation_monitor/dino.r18_kitti.near
  - situation_monitor/dbea_dino.r18_kitti.near
  - situation_monitor/dino.r18_kitti.far
  - situation_monitor/dbea_dino.r18_kitti.far
  - situation_monitor/dbea_dino.r18_kitti.near+scratch
  - situation_monitor/dbea_dino.r18_kitti.far+scratch
  - situation_monitor/dino.r18_voc-mini
  - situation_monitor/dino.r18_voc-mini.narrow
  - situation_monitor/dbea_dino.r18_voc-mini
