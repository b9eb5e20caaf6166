# A Glow-TTS voice at its published size, for a GPU.
# Kim et al., 2020 trained it on 24 hours of one speaker for days on GPUs.
name: glow-tts
task: tts

model:
  audio: {sample_rate: 22050, bands: 80, high_hz: 8000}
  encoder: {kind: transformer, width: 192, layers: 6, heads: 2, inner_width: 768, window: 4}
  durations: {width: 256}
  decoder: {blocks: 12, width: 192, layers: 4, kernel: 5}

flow: {guide: 3, guide_share: 0.02}

data:
  batch_seconds: 200
  trim_silence: {below_db: 45, frame_samples: 1024, hop_samples: 256}

optimizer: {name: adam, lr: 0.00114, betas: [0.9, 0.98], eps: 1.0e-9}
schedule: {shape: inverse_sqrt, warmup_steps: 4000}
trainer: {steps: 240000, clip_norm: 5.0, precision: auto, validations: 100, final_weights: last}
