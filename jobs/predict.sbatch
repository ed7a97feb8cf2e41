#!/bin/bash
# Score a file with a trained SVM.
#SBATCH --job-name=predict
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=01:00:00
source jobs/settings.sh
launch psvm-mpi predict "$SVM_MODEL" "$PREDICT_DATA" --output "$PREDICTIONS"
