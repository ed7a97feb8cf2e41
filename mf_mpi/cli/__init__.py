"""The commands of mf-mpi. All handlers are collective."""
