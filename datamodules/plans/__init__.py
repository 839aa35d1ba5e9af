"""Which ids go into which batch: pure functions of lengths, options, seed, epoch and step."""
