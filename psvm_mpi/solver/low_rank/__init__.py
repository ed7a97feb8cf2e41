"""PSVM: the incomplete Cholesky factorization and the interior point method."""
