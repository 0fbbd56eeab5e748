#!/bin/bash
# Label the folders beside this script. The same command resumes. README.md explains it.
set -eu
if [ $# -lt 4 ]; then
    echo "usage: labels/make.sh DATA DFT_FOLDER TEACHER_FOLDER STUDENT [FOLDER...]" >&2
    exit 2
fi
data=$1 dft=$2 teachers=$3 student=$4
shift 4
chosen=" $* " here=$(dirname "$0")
export PYTHONPATH=$here/.. OMP_NUM_THREADS=1
declare -A files=([Nequix-OAM-1-PFT]=nequix-oam-1-pft.nqx [Nequix-OMat-1]=nequix-omat-1.nqx)

# label FOLDER TEACHER SEED FRAMES SHARDS MIX [SETTING...]
label() {
    [[ $chosen == "  " || $chosen == *" $1 "* ]] || return 0
    eform label data=file "data.path=$data" fold=0 "out_dir=$here/$1" \
        "exclude=[$dft/wbm.extxyz.gz,$dft/pressure.extxyz.gz]" "extra_elements=[He,Ne,Ar,Kr,Xe]" \
        potential=custom "potential.name=$2" potential.calculator._target_=labels.teacher.FastNequix \
        "+potential.calculator.model_path=$teachers/${files[$2]}" \
        "seed=$3" "frames=$4" "shard_frames=$(($4 / $5))" "~mix" "+mix={$6}" "${@:7}"
}

pft=Nequix-OAM-1-PFT omat=Nequix-OMat-1
# The teachers give noise for the noble gases on their own.
elements=(parents.source=elements "extra_elements=[]")
metals=("${elements[@]}" "parents.lattices=[fcc,bcc,hcp,fcc,diamond]")

label phonons $pft 10 57000 6 phonon:1 max_atoms=12 parents.cheap_atoms=2 parents.softness=1
label elements $pft 11 47040 1 scaled:5,small:3,medium:1.5,layered:1 "${elements[@]}" \
    parents.frames=40
label molecules $pft 12 32000 1 molecule:1 parents.source=molecules parents.frames=8 extra_elements=[]
label element_surfaces $pft 13 33600 2 surface:1,adsorbate:3 "${metals[@]}" \
    parents.frames=80 settled=0.4
label element_defects $pft 14 16800 1 vacancy:5,interstitial:2,student:1,phonon:4 \
    "${metals[@]}" parents.frames=40 "student=$student" \
    student_starts=[vacancy,vacancy,interstitial]
label surfaces $pft 15 24000 2 surface:4,adsorbate:5,student:0.5 max_atoms=10 parents.frames=6 \
    parents.cheap_atoms=3 settled=0.3 "student=$student" student_starts=[surface,adsorbate]
label defects $pft 16 18000 1 vacancy:5,interstitial:3,student:1 max_atoms=12 parents.frames=6 \
    parents.cheap_atoms=3 "student=$student" student_starts=[vacancy,vacancy,interstitial]
label layers $pft 17 18000 1 layered:1 max_atoms=16 parents.frames=8 parents.layered=true
label new_chemistry $pft 18 115000 4 substituted:13,analogue:7 max_atoms=24 parents.frames=10 \
    parents.cheap_atoms=6 settled=0.2 "student=$student"
label hot $omat 19 200000 8 hot:12,medium:7,close:0.3 parents.frames=10
label liquids $omat 20 7200 1 liquid:1 max_atoms=24 parents.frames=6 "student=$student"
label searches $pft 21 3600 1 search:1 max_atoms=10 parents.frames=6 settled=0.4 "student=$student"
label small $pft 22 66000 3 small:18,scaled:1,student:1 max_atoms=60 parents.frames=4 \
    parents.cheap_atoms=12 parents.rarity=0.2 "student=$student" student_starts=[medium]
