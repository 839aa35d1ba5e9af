# An attention RNN on seq2seq-attn's stored batches. The built-in task is made up.
# For your own file, add --data.vocab.source demo.src.dict --data.vocab.target demo.targ.dict.
model:
  class_path: seqfeed.models.Seq2Seq
data:
  class_path: seqfeed.datamodules.HDF5DataModule
  init_args:
    train: corpus:made-up-hdf5
trainer:
  max_epochs: 3
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
