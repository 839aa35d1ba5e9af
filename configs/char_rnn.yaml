# A character LSTM that carries its state from window to window.
model:
  class_path: seqfeed.models.CharRNN
  init_args:
    hidden_size: 256
data:
  class_path: seqfeed.datamodules.StreamDataModule
  init_args:
    train: corpus:python-docs
    tokenizer: char
    batch_size: 32
    seq_len: 32
trainer:
  max_epochs: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
