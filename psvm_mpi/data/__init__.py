"""From a frame to labels, weights and numeric features."""
