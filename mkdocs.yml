site_name: rydjax
site_description: Quantum reservoir computing on Rydberg atom arrays, in JAX
theme: readthedocs
validation: {anchors: warn, omitted_files: warn}

nav:
  - Getting started: index.md
  - Using rydjax:
      - conventions.md
      - evolution.md
      - waveforms.md
      - reservoirs.md
      - measurement.md
      - own-data.md
      - training.md
      - characterising.md
      - sweeps.md
      - quantum-inputs.md
  - The papers:
      - liu.md
      - vetrano.md
  - Inside:
      - solver.md
      - performance.md
      - contributing.md
  - api.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
