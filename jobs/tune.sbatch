#!/bin/bash
# Search for the best SVM options, and train with them.
#SBATCH --job-name=tune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=01:00:00
source jobs/settings.sh
train_svm tune $SVM_GRID
