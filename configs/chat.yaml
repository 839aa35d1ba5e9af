# Fine-tunes a pretrained model on chats, with its own tokenizer and template. The built-in chats are the times tables.
model:
  class_path: seqfeed.models.PretrainedLM
  init_args:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    lr: 0.0001 # a model of billions of weights wants about a fifth of this
data:
  class_path: seqfeed.datamodules.ChatDataModule
  init_args:
    train: corpus:made-up-chats
    batch_size: 2
    eval_batch_size: 2
    seq_len: 1024
trainer:
  max_epochs: 1
  precision: bf16-mixed # float32 on a CPU without it
  gradient_clip_val: 1.0
  default_root_dir: run
