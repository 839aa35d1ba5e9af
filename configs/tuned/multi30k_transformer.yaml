# Multi30k, German to English. The files are tokenised already, so BLEU tokenises nothing.
model:
  class_path: seqfeed.models.TransformerSeq2Seq
  init_args:
    hidden_size: 256
    num_layers: 3
    num_decoder_layers: 2
    dropout: 0.2
    lr: 0.002
    warmup_steps: 300
    bleu_tokenize: none
data:
  class_path: seqfeed.datamodules.ParallelDataModule
  init_args:
    train: corpus:multi30k
    min_count: 2
    batch_size: 128
    eval_batch_size: 128
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
