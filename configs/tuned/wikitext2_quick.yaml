# WikiText-2: one epoch of a small model.
model:
  class_path: seqfeed.models.LanguageModel
  init_args:
    embedding_size: 128
    hidden_size: 128
    softmax: adaptive
    dropout: 0.0
    lr: 0.01
data:
  class_path: seqfeed.datamodules.StreamDataModule
  init_args:
    train: corpus:wikitext-2
    batch_size: 64
    seq_len: 32
trainer:
  max_epochs: 1
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
