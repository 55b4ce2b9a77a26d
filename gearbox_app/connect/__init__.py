"""Connects a client to Gearbox and disconnects it. To add a client, see `connector.py`."""
