# A Transformer translator. The built-in task is made up: spell out a row of digits, last to first.
model:
  class_path: seqfeed.models.TransformerSeq2Seq
  init_args:
    lr: 0.002
data:
  class_path: seqfeed.datamodules.ParallelDataModule
  init_args:
    train: corpus:made-up-pairs
    max_tokens: 700
trainer:
  max_epochs: 8
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
