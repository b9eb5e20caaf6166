# Pre-trains a small wav2vec 2.0 on audio without transcripts.
# Two CPU cores show progress in minutes. The result is an --init for wav2vec2-finetune.
# To go on pre-training a published model, add --init.
name: wav2vec2-pretrain
task: contrastive

model:
  # Three wide convolutions that start as a spectrogram learn far sooner than seven narrow random ones.
  features:
    {kind: waveform, channels: [64, 128, 128], kernels: [128, 16, 6], strides: [10, 8, 4], init: filterbank, width: 192}
  encoder:
    {kind: transformer, width: 192, inner_width: 512, layers: 4, heads: 4, norm_first: true, position_kernel: 32}

masking: {time_prob: 0.5, time_span: 4, min_time_spans: 2}
# On small batches the published diversity weight of 0.1 lets the codebook collapse.
contrastive: {negatives: 100, diversity_weight: 1.0, feature_weight: 0.0}

data: {batch_seconds: 20}

optimizer: {name: muon, lr: 0.003, betas: [0.9, 0.98], eps: 1.0e-6, weight_decay: 0.01}
schedule: {shape: poly, warmup_share: 0.08}
# The loss is not comparable between steps, as its targets are being learned too, so the last weights are kept.
trainer: {steps: 4000, clip_norm: 5.0, precision: auto, keep_best: 0, final_weights: last}
