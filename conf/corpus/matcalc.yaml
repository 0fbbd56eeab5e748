# 789 PBE structures that matcalc ships.
source: matcalc
