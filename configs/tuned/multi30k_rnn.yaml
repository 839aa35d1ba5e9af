# Multi30k, German to English. The files are tokenised already, so BLEU tokenises nothing.
model:
  class_path: seqfeed.models.Seq2Seq
  init_args:
    hidden_size: 256
    dropout: 0.3
    embedding_dropout: 0.1
    weight_decay: 0.15
    lr: 0.003
    bleu_tokenize: none
data:
  class_path: seqfeed.datamodules.ParallelDataModule
  init_args:
    train: corpus:multi30k
    tokenizer: bpe
    max_vocab: 4000
    batch_size: 128
    eval_batch_size: 128
trainer:
  max_epochs: 18
  check_val_every_n_epoch: 6
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
