format_version: 1
task: hybrid
name: hybrid
seed: 0
init: null
optimizer:
  name: summed_sgd
  lr: 0.002
  weight_decay: null
  betas: null
  eps: null
  momentum: null
  amsgrad: null
  grad_averaging: null
  luc: null
  luc_trust: null
  luc_eps: null
  dampening: null
  nesterov: null
  rho: null
  lr_decay: null
  initial_accumulator_value: null
  alpha: null
  centered: null
schedule:
  shape: constant
  warmup_steps: null
  warmup_share: null
  hold_steps: null
  hold_share: null
  tail_steps: null
  tail_share: null
  min_lr: 0.0
  final_lr: null
  power: null
  initial_lr_scale: null
  final_lr_scale: null
  decay: null
  every_steps: null
  milestones: null
  drop_after_hold: false
  model_width: null
  decay_from_start: false
  num_steps: null
  per_epoch: false
  fit: true
trainer:
  steps: 60
  epochs: null
  minutes: null
  early_stopping: null
  pause_after_minutes: null
  resume_from: null
  accumulate: 1
  replicas: 1
  devices: 1
  sync_batch_norm: null
  clip_norm: null
  clip_value: null
  max_change: null
  max_layer_change: null
  backstitch:
    scale: 0.0
    every_steps: 1
  dropout_schedule: null
  dropout_per_frame: null
  averaging:
    jobs_initial: 1
    jobs_final: 2
    jobs_step: 1
    steps: null
    rate_power: null
    tolerance: 1.0
    best_first: true
    processes: 1
    threads: null
  combine:
    max_models: 2
    max_evaluations: 30
  epoch_batches: null
  valid_batches: null
  precision: float32
  force_precision: false
  loss_scale:
    initial: 128.0
    growth_steps: 2000
    minimum: 0.0001
  validations: 4
  validate_every_steps: null
  validate_every_epochs: null
  validate_every_rounds: null
  save_every_steps: null
  save_every_minutes: 10.0
  log_every_steps: 20
  tensorboard: false
  wandb: null
  monitor: null
  keep_last: 2
  keep_best: 0
  best_after_steps: 0
  best_every_epochs: null
  final_weights: auto
  device: cpu
data:
  sources:
  - path: data
    tars: null
  alignments: ali
  targets: null
  dense_targets: null
  lang: null
  ivectors: null
  transforms: null
  egs: null
  feature_config: null
  norm_means: null
  norm_vars: null
  projected: null
  cache_megabytes: 2048.0
network:
  xconfig: 'input name=input

    fixed-affine-layer name=lda input=Append(-1,0,1) affine-transform-file=lda.mat

    relu-batchnorm-layer name=tdnn dim=8

    output-layer name=output

    '
  configs: null
  add_layers_every: null
  raw: false
chunks:
  labels: null
  stride: null
  left_context: null
  right_context: 0
  left_context_initial: null
  right_context_final: null
  per_archive: null
  batch_labels: 16
  batch_chunks: null
learning:
  natural_gradient: true
  gradient_margin: 8
  shrink: null
  shrink_above_saturation: 0.4
  proportional_shrink: 0.0
  presoftmax_power: -0.25
  transform_archives: 10
  transform_thinning: 4.0
  batch_norm_frames: 60000
  prior_frames: 200000
hold_out:
  utterances: null
  frames: null
cleanup:
  enabled: true
  keep_every: 100
