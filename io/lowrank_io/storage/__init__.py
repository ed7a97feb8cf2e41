"""Writing files: atomically, and by all ranks."""
