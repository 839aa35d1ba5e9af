# Tiny Shakespeare, last 10% held out: a useful loss in the least time.
model:
  class_path: seqfeed.models.CharRNN
  init_args:
    hidden_size: 192
    lr: 0.015
    warmup_steps: 30
data:
  class_path: seqfeed.datamodules.StreamDataModule
  init_args:
    train: corpus:tinyshakespeare
    split: [0.9, 0.1, 0]
    tokenizer: char
    batch_size: 64
    seq_len: 32
trainer:
  max_epochs: 1
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
