#!/bin/bash
# Two minutes before the time limit: save a checkpoint, rejoin the queue, and later resume.
#SBATCH --job-name=requeue
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
source jobs/settings.sh
"train_$REQUEUED" &
launcher=$!
warned=false
trap 'warned=true; kill -USR1 $launcher' USR1

# A trapped signal ends the wait, but not the launcher.
status=0
wait $launcher || status=$?
if $warned; then
  trap '' USR1
  status=0
  wait $launcher || status=$?
fi

# 75 means stopped at a checkpoint, but srun reports a rank that it killed instead.
if [ $status -eq 75 ] || { $warned && [ $status -ne 0 ] && [ $status -ne 2 ]; }; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
