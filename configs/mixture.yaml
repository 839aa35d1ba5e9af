# A small GPT on prose and code together. Each is scored apart, as val_loss/docs and val_loss/code.
model:
  class_path: seqfeed.models.TransformerLM
  init_args:
    dropout: 0.1
data:
  class_path: seqfeed.datamodules.PackedDataModule
  init_args:
    train:
      docs: corpus:python-docs
      code: corpus:python-code
    weights: {docs: 6, code: 4} # shares of the tokens
    tokenizer: bpe
    whole: true
    batch_size: 8
    seq_len: 128
trainer:
  max_epochs: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
