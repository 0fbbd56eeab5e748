#!/bin/bash
# Label frames of all elements with an eform model, and train a small, fast student on them.
# The same command resumes.
set -eu
if [ $# -lt 4 ]; then
    echo "usage: labels/distil.sh DATA DFT_FOLDER TEACHER RUN_DIR [SETTING...]" >&2
    exit 2
fi
data=(data=file "data.path=$1" fold=0) dft=$2 teacher=$3 run=$4
export OMP_NUM_THREADS=1

# label FOLDER SEED FRAMES MIX [SETTING...]
label() {
    local command=(eform label "${data[@]}" "out_dir=$run/frames/$1" potential=eform
        "model=$teacher" "student=$teacher" "extra_elements=[He,Ne,Ar,Kr,Xe]"
        "exclude=[$dft/wbm.extxyz.gz,$dft/pressure.extxyz.gz]"
        "seed=$2" "frames=$3" "shard_frames=$(($3 / 8))" "~mix" "+mix={$4}" "${@:5}")
    "${command[@]}" &  # one for each core
    "${command[@]}"
    wait $!
}

label rattled 30 300000 small:20,medium:20,hot:26,close:1,substituted:12,analogue:6,scaled:3,dimer:1 \
    parents.frames=6 settled=0.2
label open 31 40000 vacancy:5,interstitial:2,surface:4,adsorbate:3,layered:2,phonon:3,liquid:1 \
    max_atoms=12 parents.frames=6 parents.cheap_atoms=3 settled=0.2
label elements 32 40000 scaled:5,small:2,medium:2,hot:1,vacancy:1,surface:1,adsorbate:1,dimer:1 \
    parents.source=elements parents.frames=32 settled=0.2
label molecules 33 16000 molecule:1 parents.source=molecules parents.frames=8

exec eform train experiment=fast_universal "${data[@]}" test=false \
    "teacher.shards=[$run/frames/rattled,$run/frames/open,$run/frames/elements,$run/frames/molecules]" \
    "sources.oxygen.path=$(dirname "$0")/oxygen/frames.extxyz.gz" \
    trainer.accelerator=cpu trainer.devices=2 trainer.threads=1 "run_dir=$run" "${@:5}"
