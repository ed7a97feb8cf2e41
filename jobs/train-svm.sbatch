#!/bin/bash
# Train an SVM. Submitted again after a failure, it resumes from its checkpoint.
#SBATCH --job-name=train-svm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=01:00:00
source jobs/settings.sh
train_svm
