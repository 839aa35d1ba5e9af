"""Gathers what a plan asks for into tensors, deals the rows to ranks, and weighs each batch."""
