"""Flattens every kind of client tool to a function, and restores the calls in the reply."""
