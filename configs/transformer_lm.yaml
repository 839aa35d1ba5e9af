# A small GPT on subwords. It carries no state, so lines are fitted whole into rows.
model:
  class_path: seqfeed.models.TransformerLM
  init_args:
    hidden_size: 128
    num_layers: 4
    dropout: 0.1
data:
  class_path: seqfeed.datamodules.PackedDataModule
  init_args:
    train: corpus:python-docs
    tokenizer: bpe
    whole: true
    batch_size: 8
    seq_len: 128
trainer:
  max_epochs: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
