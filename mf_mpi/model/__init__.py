"""A trained model: its predictions, lists, scores and file."""
