# A character LSTM on shuffled, independent windows.
model:
  class_path: seqfeed.models.CharRNN
  init_args:
    hidden_size: 256
data:
  class_path: seqfeed.datamodules.ChunkDataModule
  init_args:
    train: corpus:python-docs
    batch_size: 16
    seq_len: 64
    eval_stride: 32
trainer:
  max_epochs: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
