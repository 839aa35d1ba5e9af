"""Pure numbers: which pieces of which records go into which row, at which step of which epoch."""
