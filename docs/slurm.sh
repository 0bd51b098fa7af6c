#!/bin/bash
# Runs the suite as a Slurm job array, one GPU to a shard, and a job that then merges the shards.
#
#   bash slurm.sh FOLDER [options of `stepbench suite`]     FOLDER must be new
#   TASKS=3,7 bash slurm.sh FOLDER [the same options]       goes on with shards that ran out of time
#
# Start it with stepbench's environment active, in a folder that every node sees.
# SBATCH_PARTITION and SBATCH_ACCOUNT choose where it runs.
set -euo pipefail
export FOLDER=${1:?name a folder for the results} SHARDS=${SHARDS:-8}
shift
[[ ${TASKS:-} ]] || mkdir "$FOLDER"

# `cuda` is whichever GPU Slurm hands out. With `exec`, Slurm's signal reaches stepbench.
array=$(sbatch --parsable --job-name=stepbench --array="${TASKS:-1-$SHARDS}" --requeue \
  --gres=gpu:1 --cpus-per-task=4 --mem=32G --time=4:00:00 \
  --output="$FOLDER/shard-%a.log" --open-mode=append /dev/stdin "$@" <<'TASK'
#!/bin/bash
exec stepbench suite --device cuda "$@" \
  --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" --benchmark-json "$FOLDER/shard-$SLURM_ARRAY_TASK_ID.json"
TASK
)

echo "The verdict will be in $FOLDER/merge.log"

# After any end of the array, so that a shard that failed or is missing fails the merge.
# Its exit code is the verdict. With --wait, that is this script's too.
sbatch --job-name=stepbench-merge --dependency="afterany:${array%%;*}" --mem=4G --time=10:00 \
  --output="$FOLDER/merge.log" --wrap 'stepbench merge "$FOLDER"/shard-*.json -o "$FOLDER/run.json"'
