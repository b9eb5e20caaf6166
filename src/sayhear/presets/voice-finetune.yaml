# Fine-tunes the voice that --init names.
# The voice keeps its shape and its text front end.
name: voice-finetune
task: tts

data:
  batch_seconds: 30
  trim_silence: {below_db: 45, frame_samples: 1024, hop_samples: 256}

optimizer: {name: adam, lr: 0.0005, betas: [0.9, 0.98]}
schedule: {shape: linear, warmup_share: 0.1, hold_share: 0.3}
trainer: {steps: 2000, clip_norm: 5.0, precision: auto, final_weights: last}
