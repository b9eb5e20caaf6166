version: 0
num_samples_per_shard: 12
dataset_config:
  num_shards: 1
  shuffle: false
  shard_manifests: true
