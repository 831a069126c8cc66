# What Kumar et al. (CVPR 2023) report, in percent. `run` is METHOD.SETUP[.VARIANT] as the `paper`
# profile names it. fpr95 and auroc have a value for each outlier set: on VOC, COCO and then Open
# Images. The protocol is A unless it is given.
# By dataset: the images of its training and inlier sets, and of each outlier dataset.
image_counts:
  voc: {train: 16551, inliers: 4952, coco: 930, openimages: 1761}
  bdd: {train: 273406, inliers: 39973, nuimages: 2100}
  ytvis: {train: 67861, inliers: 21889, coco: 28922}
headline:
  title: The methods side by side
  rows: []
table1:
  title: "Table 1: images"
  rows:
    - {run: gan.r50_voc, fpr95: [60.93, 59.97], auroc: [83.67, 82.67], map: 48.5}
    - {run: energy.r50_voc, fpr95: [56.89, 58.69], auroc: [83.69, 82.98], map: 48.7}
    - {run: csi.r50_voc, fpr95: [59.91, 57.41], auroc: [81.83, 82.95], map: 48.1}
    - {run: vos.regnetx_voc, fpr95: [47.77, 48.33], auroc: [89.00, 87.59], map: 51.5}
    - &ffs {run: ffs.regnetx_voc, fpr95: [44.15, 45.08], auroc: [89.71, 88.29], map: 51.8}
table2:
  title: "Table 2: video"
  note: As in the paper, FFS is scored under protocol A and the others under B; `fair` uses one.
  rows:
    - {run: gan.regnetx_bdd, protocol: B, fpr95: [83.65], auroc: [70.39], map: 31.5}
    - {run: energy.regnetx_bdd, protocol: B, fpr95: [81.62], auroc: [69.43], map: 32.0}
    - {run: csi.regnetx_bdd, protocol: B, fpr95: [80.00], auroc: [74.91], map: 31.8}
    - {run: stud.regnetx_bdd, protocol: B, fpr95: [79.75], auroc: [76.55], map: 32.3}
    - {run: ffs.regnetx_bdd, fpr95: [76.68], auroc: [77.53], map: 36.2}
    - {run: gan.regnetx_ytvis, protocol: B, fpr95: [85.75], auroc: [72.95], map: 25.5}
    - {run: energy.regnetx_ytvis, protocol: B, fpr95: [88.54], auroc: [67.83], map: 26.7}
    - {run: csi.regnetx_ytvis, protocol: B, fpr95: [82.43], auroc: [71.81], map: 24.2}
    - {run: stud.regnetx_ytvis, protocol: B, fpr95: [81.14], auroc: [74.82], map: 27.2}
    - {run: ffs.regnetx_ytvis, fpr95: [83.06], auroc: [76.37], map: 27.6}
table3:
  title: "Table 3: ResNet-50"
  rows:
    - {run: vos.r50_voc, fpr95: [49.67], auroc: [88.43], map: 48.91}
    - {run: ffs.r50_voc, fpr95: [43.12], auroc: [89.84], map: 51.73}
    - {run: stud.r50_ytvis, protocol: B, fpr95: [83.93], auroc: [74.54], map: 24.42}
    - {run: ffs.r50_ytvis, fpr95: [81.90], auroc: [76.35], map: 25.10}
table4:
  title: "Table 4: VOS, VOS+ and FFS"
  rows:
    - {run: energy.regnetx_voc, fpr95: [null, null], auroc: [null, null], map: 51.35}
    - {run: vos.regnetx_voc, fpr95: [48.22, 52.74], auroc: [89.04, 85.97], map: 51.50}
    - {run: vos_plus.regnetx_voc, fpr95: [45.59, 47.96], auroc: [89.40, 87.19], map: 51.74}
    - *ffs
table5:
  title: "Table 5: flows"
  rows:
    - {run: ffs.regnetx_voc.flow_nice, fpr95: [48.23], auroc: [88.46], map: 51.81}
    - {run: ffs.regnetx_voc.flow_realnvp, fpr95: [45.76], auroc: [88.95], map: 51.84}
    - {run: ffs.regnetx_voc.flow_glow, fpr95: [44.15], auroc: [89.71], map: 51.80}
    - {run: ffs.regnetx_voc.flow_gin, fpr95: [48.31], auroc: [88.36], map: 52.00}
table6:
  title: "Table 6: outlier losses"
  rows:
    - {run: ffs.regnetx_voc.loss_ce, fpr95: [69.92], auroc: [84.72], map: 48.70}
    - {run: ffs.regnetx_voc.loss_jsd, fpr95: [52.83], auroc: [85.79], map: 48.60}
    - {run: ffs.regnetx_voc.loss_hinge, fpr95: [51.32], auroc: [86.34], map: 46.54}
    - {run: ffs.regnetx_voc.loss_bce, fpr95: [44.15], auroc: [89.71], map: 51.80}
table7:
  title: "Table 7: projection sampling, s x tau"
  rows:
    - {run: ffs.regnetx_voc.projection_1x1, fpr95: [55.56], auroc: [85.90]}
    - {run: ffs.regnetx_voc.projection_1x0.5, fpr95: [51.13], auroc: [86.73]}
    - {run: ffs.regnetx_voc.projection_1x0.1, fpr95: [52.34], auroc: [86.21]}
    - {run: ffs.regnetx_voc.projection_2x1, fpr95: [50.56], auroc: [87.39]}
    - {run: ffs.regnetx_voc.projection_2x0.5, fpr95: [49.48], auroc: [87.95]}
    - {run: ffs.regnetx_voc.projection_2x0.1, fpr95: [49.94], auroc: [86.92]}
    - {run: ffs.regnetx_voc.projection_4x1, fpr95: [48.93], auroc: [88.83]}
    - {run: ffs.regnetx_voc.projection_4x0.5, fpr95: [47.23], auroc: [89.44]}
    - {run: ffs.regnetx_voc.projection_4x0.1, fpr95: [47.49], auroc: [88.72]}
    - {run: ffs.regnetx_voc.projection_8x1, fpr95: [49.79], auroc: [88.96]}
    - {run: ffs.regnetx_voc.projection_8x0.5, fpr95: [48.28], auroc: [89.61]}
    - {run: ffs.regnetx_voc.projection_8x0.1, fpr95: [48.95], auroc: [88.84]}
    - {run: ffs.regnetx_voc.projection_16x1, fpr95: [59.02], auroc: [81.47]}
    - {run: ffs.regnetx_voc.projection_16x0.5, fpr95: [59.60], auroc: [82.09]}
    - {run: ffs.regnetx_voc.projection_16x0.1, fpr95: [59.32], auroc: [83.54]}
    - {run: ffs.regnetx_voc.projection_32x1, fpr95: [60.44], auroc: [82.38]}
    - {run: ffs.regnetx_voc.projection_32x0.5, fpr95: [57.92], auroc: [81.99]}
    - {run: ffs.regnetx_voc.projection_32x0.1, fpr95: [58.54], auroc: [82.65]}
    - {run: ffs.regnetx_voc.projection_64x1, fpr95: [57.72], auroc: [82.43]}
    - {run: ffs.regnetx_voc.projection_64x0.5, fpr95: [58.67], auroc: [82.22]}
    - {run: ffs.regnetx_voc.projection_64x0.1, fpr95: [59.91], auroc: [83.43]}
    - {run: ffs.regnetx_voc, fpr95: [44.15], auroc: [89.71], map: 51.80}
table_m:
  title: The number of flow blocks
  note: The paper plots the other values without giving their numbers.
  rows:
    - {run: ffs.regnetx_voc.blocks_2, fpr95: [44.15], auroc: [89.71], map: 51.80}
recipes:
  title: The three readings of FFS
  note: The paper does not say which recipe gave its numbers, so they stand beside each.
  rows:
    - {<<: *ffs, run: ffs.regnetx_voc.recipe_released}
    - {<<: *ffs, run: ffs.regnetx_voc.recipe_original}
    - {<<: *ffs, run: ffs.regnetx_voc.recipe_paper}
tuning:
  title: Each method's weight, on the tuning images
  note: Each method takes the weight with the highest AUROC here, among those within 1 of Energy's mAP.
  rows: []
fair:
  title: One detector, one schedule and one confidence threshold
  note: The threshold is Energy's. The paper has no such table.
  rows: []
timing:
  hardware: {device: A100-SXM4, processes: 4}
  hours:
    vos.regnetx_voc.literal: 2.43
    vos_plus.regnetx_voc: 7.38
    ffs.regnetx_voc: 2.18
    stud.regnetx_bdd: 11
    ffs.regnetx_bdd: 2.7
    stud.regnetx_ytvis: 11.3
    ffs.regnetx_ytvis: 8.2
    vos.r50_voc.literal: 2.37
    stud.r50_ytvis: 11.03
    ffs.r50_ytvis: 8.23
    ffs.regnetx_voc.flow_nice: 2.23
    ffs.regnetx_voc.flow_realnvp: 2.28
    ffs.regnetx_voc.flow_gin: 2.25
    ffs.regnetx_voc.loss_ce: 2.27
    ffs.regnetx_voc.loss_jsd: 2.25
    ffs.regnetx_voc.loss_hinge: 2.19
# The best published results that the leaderboard can be compared with, also of other papers.
anchors:
  VOC against the 930 COCO outliers:
    - {Method: Energy, FPR95: "56.89", AUROC: "83.69", Source: "FFS, Table 1"}
    - {Method: VOS, FPR95: "47.77", AUROC: "89.00", Source: "FFS, Table 1"}
    - {Method: FFS, FPR95: "44.15", AUROC: "89.71", Source: "FFS, Table 1"}
    - {Method: UNI-OOD *, FPR95: "22.24", Source: as SAM3-O2D2 quotes it}
    - {Method: SAM3-O2D2 *, FPR95: "6.24", Source: its Table 7}
  unknown objects of COCO-OOD:
    - {Method: VOS, F1: "31.7", AP: "20.5", Source: UN-DETR's table}
    - {Method: UnSniffer, F1: "47.9", AP: "45.4", Source: UN-DETR's table}
    - {Method: UN-DETR, F1: "54.9", AP: "47.0", Source: UN-DETR's table}
