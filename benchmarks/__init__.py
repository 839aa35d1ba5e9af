"""seqfeed beside its alternatives. docs/benchmarks.md gives the methods and the current figures."""
