# A recogniser that two CPU cores train from scratch in minutes.
# It suits any language. Give it the time that you have with --minutes.
name: asr-small

model:
  # One frame per 20 ms, and one output per 40 ms: the front end and stem then cost half of the usual.
  features: {bands: 64, window_samples: 512, hop_samples: 320, normalize: clip, pad_to: 4}
  encoder: {kind: gated_conv, width: 128, inner_width: 192, layers: 7, kernel: 5, dropout: 0.1}

# Fast speech needs more frames than that, so the hop is shortened to suit the corpus.
fit_speaking_rate: true

# Word pieces where the same words come back again and again, otherwise characters.
tokenizer: {kind: auto, size: 256}

spec_augment: {freq_masks: 2, freq_width: 10, time_masks_per_second: 2.0, time_width: 5}

data:
  batch_seconds: 60
  augment:
    - {name: speed, rates: [0.9, 0.95, 1.0, 1.05, 1.1]}

optimizer: {name: muon, lr: 0.008, weight_decay: 0.15}
schedule: {shape: linear, warmup_share: 0.04, hold_share: 0.26}
trainer: {steps: 3000, clip_norm: 1.0}
