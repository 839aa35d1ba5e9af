"""The files of the Torch7 loaders."""
