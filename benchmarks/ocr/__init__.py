"""Compares the speed and accuracy of Gearbox's OCR with RapidOCR at its defaults."""
