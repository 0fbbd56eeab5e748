# history.csv is always written; this adds nothing to it.
name: csv
