site_name: eform
theme:
  name: material
  font: false  # so that the site loads nothing from elsewhere
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
use_directory_urls: false  # so that site/index.html opens without a server
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - how-to/submission.md
      - how-to/ordering.md
      - how-to/own-network.md
      - how-to/predict-and-relax.md
      - how-to/screening.md
      - how-to/search.md
      - how-to/simulations.md
      - how-to/lammps.md
      - how-to/fast-models.md
      - how-to/other-programs.md
      - how-to/own-data.md
      - how-to/dft-data.md
      - how-to/other-properties.md
      - how-to/sources.md
      - how-to/labelling.md
      - how-to/clusters.md
  - Reference:
      - reference/models.md
      - reference/energies.md
      - reference/references.md
      - reference/files.md
      - reference/benchmarks.md
      - reference/accuracy.md
      - reference/discovery.md
      - reference/speed.md
      - reference/engine.md
      - reference/architecture.md
      - reference/formats.md
      - reference/label-shards.md
      - reference/glossary.md
