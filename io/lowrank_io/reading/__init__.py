"""Reading files into a frame."""
