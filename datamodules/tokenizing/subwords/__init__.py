"""Subword tokenizers: pretrained ones, BPE fitted here, and the engines that run them quickly."""
