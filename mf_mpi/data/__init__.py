"""From a frame to ratings that are sorted by user and spread over the ranks."""
