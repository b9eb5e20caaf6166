# Pre-trains wav2vec 2.0 Base: 95 million parameters, for a GPU.
# These are the published settings, for about 1,000 hours of audio.
base: wav2vec2-pretrain
name: wav2vec2-pretrain-base

model:
  features:
    channels: [512, 512, 512, 512, 512, 512, 512]
    kernels: [10, 3, 3, 3, 3, 2, 2]
    strides: [5, 2, 2, 2, 2, 2, 2]
    init: kaiming_normal
    normalize: false
    width: 768
    dropout: 0.1
    gradient_scale: 0.1
  encoder:
    width: 768
    inner_width: 3072
    layers: 12
    heads: 12
    norm_first: false
    position_kernel: 128
    dropout: 0.1
    attention_dropout: 0.1
    layer_drop: 0.05

masking: {time_prob: 0.65, time_span: 10}
contrastive: {diversity_weight: 0.1, feature_weight: 10.0, quantizer_dropout: 0.1, max_seconds: 15.6}

data: {batch_seconds: 87.5, min_seconds: 2}

optimizer: {name: adamw, lr: 0.0005}
trainer: {steps: 400000, accumulate: 64, clip_norm: 25.0}
