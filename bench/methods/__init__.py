"""Measures the cost of each way of moving bytes to a socket."""
