# Every single-element entry of the Materials Project. The first use needs MP_API_KEY.
source: mp
date: null  # a cached query, as 2026-01-31 or `today`; null takes the newest, or makes one
