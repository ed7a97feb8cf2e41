"""From ratings to a model, or to an updated one."""
