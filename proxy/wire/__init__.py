"""The three protocols behind one view. Only this package touches protocol JSON."""
