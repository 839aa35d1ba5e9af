# Tiny Shakespeare, last 10% held out, with the model size and the window of nanoGPT's CPU recipe.
model:
  class_path: seqfeed.models.TransformerLM
  init_args:
    hidden_size: 128
    num_layers: 4
    num_heads: 4
    lr: 0.003
    decay: 0.6
data:
  class_path: seqfeed.datamodules.ChunkDataModule
  init_args:
    train: corpus:tinyshakespeare
    split: [0.9, 0.1, 0]
    batch_size: 16
    seq_len: 64
trainer:
  max_steps: 700
  val_check_interval: 700
  check_val_every_n_epoch: null
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
