#!/bin/bash
# Train the same SVM on 1, 2, 4, ... ranks, with one line of JSON for each.
#SBATCH --job-name=scaling
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=01:00:00
#SBATCH --exclusive
source jobs/settings.sh
for ((RANKS = 1; RANKS <= SLURM_NTASKS; RANKS *= 2)); do
  (launch psvm-mpi train "$SVM_DATA" --model "scaling-$SLURM_JOB_ID.h5" --seed 0 $SVM_OPTIONS --json)
done >"scaling-$SLURM_JOB_ID.jsonl"
rm "scaling-$SLURM_JOB_ID.h5"
