"""The command line. `python train.py` and the installed `seqfeed` are the same."""

from seqfeed.cli import main

if __name__ == "__main__":
    main()
