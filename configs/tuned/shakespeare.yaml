# Tiny Shakespeare, last 10% held out: the best loss in about a minute.
model:
  class_path: seqfeed.models.CharRNN
  init_args:
    hidden_size: 384
    lr: 0.008
    dropout: 0.05
data:
  class_path: seqfeed.datamodules.StreamDataModule
  init_args:
    train: corpus:tinyshakespeare
    split: [0.9, 0.1, 0]
    tokenizer: char
    batch_size: 64
    seq_len: 32
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
