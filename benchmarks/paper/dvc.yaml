# The stages of all three profiles; the params.yaml beside this file says what they run.
# Edit the root's dvc.yaml, and `make pipelines` copies it: DVC cannot read a link from git history.
stages:
  generate:
    foreach: ${generated_setups}
    do: &manifest
      cmd: ${root}/benchmarks/stage fingerprint-data ${item}
      params:
        - params.yaml:
      deps:
        - ${root}/configs
        - ${root}/ffs_mmdet/datasets
        - ${root}/benchmarks/runs
        - ${root}/uv.lock
      outs:
        - ${work}/manifests/${item}.json: {cache: false}
  # No dataset is a dependency, as DVC would hash every image. This stage always reads them.
  manifest:
    foreach: ${real_setups}
    do:
      <<: *manifest
      always_changed: true
  own-method:
    foreach: ${own_methods}
    do:
      cmd: ${root}/benchmarks/stage fingerprint-method ${key}
      always_changed: true
      outs:
        - ${work}/manifests/own-${key}.json: {cache: false}
  environment:
    cmd: ${root}/benchmarks/stage record-environment
    always_changed: true
    outs:
      - ${work}/environment.json: {cache: false}
  preflight:
    cmd: ${root}/benchmarks/stage preflight
    always_changed: true
    deps:
      - ${work}/manifests
    outs:
      - ${work}/preflight.json: {cache: false}
  plan:
    cmd: ${root}/benchmarks/stage plan
    params:
      - params.yaml:
    deps:
      - ${work}/environment.json
      - ${work}/preflight.json
      - ${work}/manifests
      - ${root}/configs
      - ${root}/ffs_mmdet
      - ${root}/baselines
      - ${root}/benchmarks/runs
      - ${root}/benchmarks/tables
      - ${root}/benchmarks/figures
      - ${root}/benchmarks/monitor
      - ${root}/benchmarks/commands.py
      - ${root}/benchmarks/hardware.py
      - ${root}/benchmarks/profile.py
      - ${root}/benchmarks/score_trials.py
      - ${root}/benchmarks/stages.py
      - ${root}/benchmarks/stepping.py
    outs:
      - ${work}/plans: {cache: false}
  run:
    matrix:
      name: ${runs}
      seed: ${seeds}
    cmd: ${root}/benchmarks/stage run ${item.name} ${item.seed}
    deps:
      - ${work}/plans/${item.name}-${item.seed}.json
    outs:
      - ${work}/runs/${item.name}-${item.seed}
  one-seed-run:
    foreach: ${one_seed_runs}
    do:
      cmd: ${root}/benchmarks/stage run ${item} ${seeds[0]}
      deps:
        - ${work}/plans/${item}-${seeds[0]}.json
      outs:
        - ${work}/runs/${item}-${seeds[0]}
  own-run:
    matrix:
      method: ${own_methods}
      setup: ${own_setups}
      seed: ${seeds}
    cmd: ${root}/benchmarks/stage run own/${item.method}.${item.setup} ${item.seed}
    deps:
      - ${work}/plans/own/${item.method}.${item.setup}-${item.seed}.json
    outs:
      - ${work}/runs/own/${item.method}.${item.setup}-${item.seed}
  # A file in plans/commands is the hash of a command's code, parameters and libraries.
  headline:
    cmd: ${root}/benchmarks/stage write-table headline
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/headline
      - ${work}/runs/headline
      - ${work}/runs/own
    outs:
      - ${results}/headline.md: {cache: false}
      - ${results}/headline.tex: {cache: false}
      - ${results}/headline.json: {cache: false}
    metrics:
      # Cached, as `dvc exp show` cannot see a file that git ignores.
      - ${work}/metrics.json
  table1:
    cmd: ${root}/benchmarks/stage write-table table1
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table1
      - ${work}/runs/table1
      - ${work}/runs/own
    outs:
      - ${results}/table1.md: {cache: false}
      - ${results}/table1.tex: {cache: false}
      - ${results}/table1.json: {cache: false}
  table2:
    cmd: ${root}/benchmarks/stage write-table table2
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table2
      - ${work}/runs/table2
      - ${work}/runs/own
    outs:
      - ${results}/table2.md: {cache: false}
      - ${results}/table2.tex: {cache: false}
      - ${results}/table2.json: {cache: false}
  table3:
    cmd: ${root}/benchmarks/stage write-table table3
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table3
      - ${work}/runs/table3
      - ${work}/runs/own
    outs:
      - ${results}/table3.md: {cache: false}
      - ${results}/table3.tex: {cache: false}
      - ${results}/table3.json: {cache: false}
  table4:
    cmd: ${root}/benchmarks/stage write-table table4
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table4
      - ${work}/runs/table4
      - ${work}/runs/own
    outs:
      - ${results}/table4.md: {cache: false}
      - ${results}/table4.tex: {cache: false}
      - ${results}/table4.json: {cache: false}
  table5:
    cmd: ${root}/benchmarks/stage write-table table5
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table5
      - ${work}/runs/table5
      - ${work}/runs/own
    outs:
      - ${results}/table5.md: {cache: false}
      - ${results}/table5.tex: {cache: false}
      - ${results}/table5.json: {cache: false}
  table6:
    cmd: ${root}/benchmarks/stage write-table table6
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table6
      - ${work}/runs/table6
      - ${work}/runs/own
    outs:
      - ${results}/table6.md: {cache: false}
      - ${results}/table6.tex: {cache: false}
      - ${results}/table6.json: {cache: false}
  table7:
    cmd: ${root}/benchmarks/stage write-table table7
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table7
      - ${work}/runs/table7
      - ${work}/runs/own
    outs:
      - ${results}/table7.md: {cache: false}
      - ${results}/table7.tex: {cache: false}
      - ${results}/table7.json: {cache: false}
  table_m:
    cmd: ${root}/benchmarks/stage write-table table_m
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/table_m
      - ${work}/runs/table_m
      - ${work}/runs/own
    outs:
      - ${results}/table_m.md: {cache: false}
      - ${results}/table_m.tex: {cache: false}
      - ${results}/table_m.json: {cache: false}
  recipes:
    cmd: ${root}/benchmarks/stage write-table recipes
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/recipes
      - ${work}/runs/recipes
      - ${work}/runs/own
    outs:
      - ${results}/recipes.md: {cache: false}
      - ${results}/recipes.tex: {cache: false}
      - ${results}/recipes.json: {cache: false}
  fair:
    cmd: ${root}/benchmarks/stage write-table fair
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/fair
      - ${work}/runs/fair
      - ${work}/runs/own
    outs:
      - ${results}/fair.md: {cache: false}
      - ${results}/fair.tex: {cache: false}
      - ${results}/fair.json: {cache: false}
  tuning:
    cmd: ${root}/benchmarks/stage write-table tuning
    deps:
      - ${work}/plans/commands/write-table.json
      - ${work}/plans/tuning
      - ${work}/runs/tuning
      - ${work}/runs/own
    outs:
      - ${results}/tuning.md: {cache: false}
      - ${results}/tuning.tex: {cache: false}
      - ${results}/tuning.json: {cache: false}
  score_tuning:
    cmd: ${root}/benchmarks/stage write-score-tuning
    deps:
      - ${work}/plans/commands/write-score-tuning.json
      - ${work}/plans/score_tuning
      - ${work}/runs/score_tuning
    outs:
      - ${results}/score_tuning.md: {cache: false}
      - ${results}/score_tuning.tex: {cache: false}
      - ${results}/score_tuning.json: {cache: false}
  differences:
    cmd: ${root}/benchmarks/stage write-differences
    deps:
      - ${work}/plans/commands/write-differences.json
      - ${work}/plans/differences
      - ${work}/runs/differences
      - ${work}/runs/own
    outs:
      - ${results}/differences.md: {cache: false}
      - ${results}/differences.tex: {cache: false}
      - ${results}/differences.json: {cache: false}
  checks:
    cmd: ${root}/benchmarks/stage write-checks
    deps:
      - ${work}/plans/commands/write-checks.json
      - ${work}/plans/checks
      - ${work}/runs/checks
    outs:
      - ${results}/checks.md: {cache: false}
      - ${results}/checks.tex: {cache: false}
      - ${results}/checks.json: {cache: false}
  score-times:
    cmd: ${root}/benchmarks/stage time-scores
    deps:
      - ${work}/plans/commands/time-scores.json
      - ${work}/plans/leaderboard
      - ${work}/runs/leaderboard
      - ${work}/runs/own
    outs:
      - ${results}/leaderboard_times.json: {cache: false}
  galleries:
    cmd: ${root}/benchmarks/stage draw-galleries
    deps:
      - ${work}/plans/commands/draw-galleries.json
      - ${work}/plans/leaderboard
      - ${work}/runs/leaderboard
    outs:
      - ${results}/leaderboard_mistakes.png: {cache: false}
      - ${results}/leaderboard_successes.png: {cache: false}
  leaderboard:
    cmd: ${root}/benchmarks/stage write-leaderboard
    deps:
      - ${work}/plans/commands/write-leaderboard.json
      - ${work}/plans/leaderboard
      - ${work}/runs/leaderboard
      - ${work}/runs/own
      - ${results}/leaderboard_times.json
      - ${results}/leaderboard_mistakes.png
    outs:
      - ${results}/leaderboard.md: {cache: false}
      - ${results}/leaderboard.tex: {cache: false}
      - ${results}/leaderboard.json: {cache: false}
  grad-cam:
    cmd: ${root}/benchmarks/stage draw-grad-cam
    deps:
      - ${work}/plans/commands/draw-grad-cam.json
      - ${work}/plans/situation_monitor
      - ${work}/runs/situation_monitor
    outs:
      - ${results}/situation_monitor_grad_cam.png: {cache: false}
      - ${results}/situation_monitor_grad_cam.json: {cache: false}
  situation_monitor:
    cmd: ${root}/benchmarks/stage write-monitor
    deps:
      - ${work}/plans/commands/write-monitor.json
      - ${work}/plans/situation_monitor
      - ${work}/runs/situation_monitor
      - ${results}/situation_monitor_grad_cam.png
    outs:
      - ${results}/situation_monitor.md: {cache: false}
      - ${results}/situation_monitor.tex: {cache: false}
      - ${results}/situation_monitor.json: {cache: false}
      - ${results}/situation_monitor_datasets.md: {cache: false}
      - ${results}/situation_monitor_datasets.tex: {cache: false}
      - ${results}/situation_monitor_datasets.json: {cache: false}
      - ${results}/situation_monitor_models.md: {cache: false}
      - ${results}/situation_monitor_models.tex: {cache: false}
      - ${results}/situation_monitor_models.json: {cache: false}
      - ${results}/situation_monitor_held_out.png: {cache: false}
      - ${results}/situation_monitor_held_out.json: {cache: false}
      - ${results}/situation_monitor_confidence.png: {cache: false}
      - ${results}/situation_monitor_confidence.json: {cache: false}
  timing:
    cmd: ${root}/benchmarks/stage time-training
    deps:
      - ${work}/plans/commands/time-training.json
      - ${work}/plans/timing
      - ${work}/runs/timing
      - ${work}/runs/own
    outs:
      - ${results}/timing.md: {cache: false}
      - ${results}/timing.tex: {cache: false}
      - ${results}/timing.json: {cache: false}
  figure1:
    cmd: ${root}/benchmarks/stage draw-likelihoods
    deps:
      - ${work}/plans/commands/draw-likelihoods.json
      - ${work}/plans/figure1
      - ${work}/runs/figure1
    outs:
      - ${results}/figure1.png: {cache: false}
      - ${results}/figure1.json: {cache: false}
  figure3:
    cmd: ${root}/benchmarks/stage draw-sweeps figure3
    deps:
      - ${work}/plans/commands/draw-sweeps.json
      - ${work}/plans/figure3
      - ${work}/runs/figure3
    outs:
      - ${results}/figure3.png: {cache: false}
      - ${results}/figure3.json: {cache: false}
  figure4:
    cmd: ${root}/benchmarks/stage draw-detections figure4
    deps:
      - ${work}/plans/commands/draw-detections.json
      - ${work}/plans/figure4
      - ${work}/runs/figure4
      - ${work}/runs/own
    outs:
      - ${results}/figure4.png: {cache: false}
      - ${results}/figure4.json: {cache: false}
  figure5:
    cmd: ${root}/benchmarks/stage draw-sweeps figure5
    deps:
      - ${work}/plans/commands/draw-sweeps.json
      - ${work}/plans/figure5
      - ${work}/runs/figure5
    outs:
      - ${results}/figure5.png: {cache: false}
      - ${results}/figure5.json: {cache: false}
  figure6:
    cmd: ${root}/benchmarks/stage draw-projection
    deps:
      - ${work}/plans/commands/draw-projection.json
      - ${work}/plans/figure6
      - ${work}/runs/figure6
    outs:
      - ${results}/figure6.png: {cache: false}
      - ${results}/figure6.json: {cache: false}
  figure7:
    cmd: ${root}/benchmarks/stage draw-detections figure7
    deps:
      - ${work}/plans/commands/draw-detections.json
      - ${work}/plans/figure7
      - ${work}/runs/figure7
      - ${work}/runs/own
    outs:
      - ${results}/figure7.png: {cache: false}
      - ${results}/figure7.json: {cache: false}
  figure8:
    cmd: ${root}/benchmarks/stage draw-detections figure8
    deps:
      - ${work}/plans/commands/draw-detections.json
      - ${work}/plans/figure8
      - ${work}/runs/figure8
      - ${work}/runs/own
    outs:
      - ${results}/figure8.png: {cache: false}
      - ${results}/figure8.json: {cache: false}
  report:
    cmd: ${root}/benchmarks/stage write-report
    deps:
      - ${work}/plans/commands/write-report.json
      - ${results}/table1.json
      - ${results}/table2.json
      - ${results}/table3.json
      - ${results}/table4.json
      - ${results}/table5.json
      - ${results}/table6.json
      - ${results}/table7.json
      - ${results}/table_m.json
      - ${results}/timing.json
    outs:
      - ${results}/report.md: {cache: false}
      - ${results}/report.tex: {cache: false}
      - ${results}/report.json: {cache: false}
plots:
  - ${results}/figure1.png
  - ${results}/figure3.png
  - ${results}/figure4.png
  - ${results}/figure5.png
  - ${results}/figure6.png
  - ${results}/figure7.png
  - ${results}/figure8.png
  - ${results}/leaderboard_mistakes.png
  - ${results}/leaderboard_successes.png
  - ${results}/situation_monitor_held_out.png
  - ${results}/situation_monitor_confidence.png
  - ${results}/situation_monitor_grad_cam.png
