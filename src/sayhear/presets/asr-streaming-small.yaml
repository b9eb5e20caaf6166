# A streaming recogniser that two CPU cores train in minutes.
# It streams with 440, 120 or 0 ms of look-ahead. Give it the time that you have with --minutes.
name: asr-streaming-small

model:
  # One output per 40 ms. Nothing may depend on the whole clip, so the encoder normalises by the corpus instead.
  features: {bands: 48, window_samples: 400, hop_samples: 160, normalize: none, log_floor: 1.0e-7}
  encoder:
    kind: conformer
    width: 96
    inner_width: 128
    layers: 4
    heads: 2
    input_norm: true
    subsampling_channels: 24
    causal_subsampling: true
    scale_input: false
    # Frames before and after. Each batch trains one pair, and the first is used unless another is asked for.
    contexts: [[24, 11], [24, 3], [24, 0]]
    context_shares: [0.6, 0.2, 0.2]
    chunked: true
    kernel: 9
    conv_look_ahead: 0
    conv_norm: layer

# Word pieces where the same words come back again and again, otherwise characters.
tokenizer: {kind: auto, size: 256}

spec_augment: {freq_masks: 2, freq_width: 8, time_masks_per_second: 2.0, time_width: 10, value: -10}

data:
  batch_seconds: 60
  augment:
    - {name: speed, rates: [0.9, 0.95, 1.0, 1.05, 1.1]}
    - {name: gain}

optimizer: {name: muon, lr: 0.006, weight_decay: 0.1}
schedule: {shape: linear, warmup_share: 0.04, hold_share: 0.26}
trainer: {steps: 4000, clip_norm: 1.0}
