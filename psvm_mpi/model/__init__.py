"""A trained model: its predictions, scores and files."""
