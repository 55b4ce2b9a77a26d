"""Utilities that are independent of models: errors, JSON, server-sent events, byte buffers and limits."""
