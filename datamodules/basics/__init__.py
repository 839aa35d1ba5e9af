"""What every floor uses: arrays, errors, shuffles, threads, and the folder that derived files are kept in."""
