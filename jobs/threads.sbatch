#!/bin/bash
# One rank a node with several threads: fewer messages, and one copy of the model a node.
#SBATCH --job-name=threads
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
source jobs/settings.sh
(launch psvm-mpi doctor)
train_svm
