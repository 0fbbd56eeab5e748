#!/bin/bash
# Train `experiment=universal` on the labels beside this script. The same command resumes.
set -eu
if [ $# -lt 3 ]; then
    echo "usage: labels/train.sh DATA ALEXANDRIA_FRAMES RUN_DIR [SETTING...]" >&2
    exit 2
fi
here=$(dirname "$0") shards=$(dirname "$0")
# Their order is part of the run.
for folder in near_rest phonons small elements molecules element_surfaces element_defects \
    surfaces defects layers new_chemistry searches hot liquids; do
    shards+=",$here/$folder"
done
# The energies of these Alexandria frames are enthalpies.
exec eform train experiment=universal data=file "data.path=$1" fold=0 test=false \
    "teacher.shards=[$shards]" "sources.dft.path=$2" +sources.dft.data.pressure=pressure \
    "sources.gpaw.path=$here/gpaw/frames.extxyz" "sources.oxygen.path=$here/oxygen/frames.extxyz.gz" \
    trainer.accelerator=cpu trainer.devices=2 trainer.threads=1 "run_dir=$3" "${@:4}"
