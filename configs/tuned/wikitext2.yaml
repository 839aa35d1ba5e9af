# WikiText-2: the best perplexity in minutes.
model:
  class_path: seqfeed.models.LanguageModel
  init_args:
    embedding_size: 256
    hidden_size: 512
    softmax: adaptive
    dropout: 0.25
    locked_dropout: true
    embedding_dropout: 0.1
    weight_dropout: 0.2
    cache_size: 2000 # for documents; 0 suits unrelated sentences
    cache_share: 0.2
    lr: 0.005
data:
  class_path: seqfeed.datamodules.StreamDataModule
  init_args:
    train: corpus:wikitext-2
    batch_size: 64
    seq_len: 32
trainer:
  max_epochs: 11
  check_val_every_n_epoch: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
