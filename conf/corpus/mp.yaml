# Every single-element entry of the Materials Project. The first use needs MP_API_KEY.
source: mp
date: null  # a cached query, as 2026-01-31 or `today`; null takes the newest, or makes one
thermo_type: null  # GGA_GGA+U takes GGA energies alone; null is the published query, which can mix in r2SCAN
