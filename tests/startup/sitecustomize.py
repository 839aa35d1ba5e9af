"""Python runs this in each process that a test starts, which otherwise spends half its time collecting garbage."""

import atexit
import gc

gc.set_threshold(100_000)  # importing Lightning makes a million objects, and no garbage
atexit.register(gc.freeze)  # so that exiting doesn't walk through them again
