"""The handlers of the commands that `mf_mpi.cli` declares. All are collective."""
