# The one file to edit. Submit from the folder above this one: sbatch jobs/train-svm.sbatch
# Nodes, tasks and time are sbatch's own options; a variable in the environment wins over its value here.

# module load openmpi
: "${VENV:=$PWD/.venv}"

# srun, or the mpirun or mpiexec of the MPI library in use.
: "${LAUNCHER:=srun}"
# For srun: pmi2 with MPICH and the mpich wheel, pmix with Open MPI.
: "${SRUN_MPI:=pmi2}"

: "${SVM_DATA:=train.h5}"
: "${SVM_OPTIONS:=}"  # such as: --y label -C 10
: "${SVM_MODEL:=svm.h5}"
: "${SVM_GRID:=}"  # such as: --grid hyper_param=1,10,100
: "${PREDICT_DATA:=test.h5}"
: "${PREDICTIONS:=predictions.parquet}"

: "${RATINGS:=ratings.h5}"
: "${MF_OPTIONS:=}"
: "${MF_MODEL:=recommender.h5}"

: "${REQUEUED:=svm}"  # what requeue.sbatch trains: svm or recommender

# Nothing below needs editing.

set -euo pipefail
source "$VENV/bin/activate"
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

# Becomes the launcher, so that a signal to this process reaches the ranks.
launch() {
  local ranks=${RANKS:-$SLURM_NTASKS}
  if [ "$LAUNCHER" = srun ]; then
    # Without --kill-on-bad-exit, a killed rank leaves the others waiting.
    exec srun --mpi="$SRUN_MPI" --kill-on-bad-exit --ntasks="$ranks" \
      --nodes=$((ranks < SLURM_JOB_NUM_NODES ? ranks : SLURM_JOB_NUM_NODES)) \
      --cpus-per-task="$OMP_NUM_THREADS" "$@"
  fi
  exec $LAUNCHER -n "$ranks" --bind-to none "$@"
}

train_svm() {
  launch psvm-mpi "${1:-train}" "$SVM_DATA" --model "$SVM_MODEL" \
    --checkpoint "$SVM_MODEL.checkpoint" $SVM_OPTIONS "${@:2}"
}

train_recommender() {
  launch mf-mpi train "$RATINGS" --model "$MF_MODEL" --checkpoint "$MF_MODEL.checkpoint" $MF_OPTIONS
}
