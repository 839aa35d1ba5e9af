# A word LSTM on shuffled lines, packed end to end.
model:
  class_path: seqfeed.models.LanguageModel
  init_args:
    softmax: adaptive
    dropout: 0.25
    lr: 0.005
data:
  class_path: seqfeed.datamodules.PackedDataModule
  init_args:
    train: corpus:python-docs
    batch_size: 32
    seq_len: 32
trainer:
  max_epochs: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
