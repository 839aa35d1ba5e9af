# An attention RNN on batches of one source length. The built-in task is made up.
model:
  class_path: seqfeed.models.Seq2Seq
data:
  class_path: seqfeed.datamodules.BinnedDataModule
  init_args:
    train: corpus:made-up-pairs
    batch_size: 64
trainer:
  max_epochs: 5
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
