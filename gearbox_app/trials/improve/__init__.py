"""Learns an instruction for one route, and activates it only if trials show an improvement."""
