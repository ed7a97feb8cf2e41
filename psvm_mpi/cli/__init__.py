"""The commands of psvm-mpi. All handlers are collective."""
