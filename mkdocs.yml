site_name: dualmode
site_dir: build/site
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
not_in_nav: |
  /source/
  /api/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/core/src, packages/numpyro_plugin/src, packages/pymc_plugin/src]
          options:
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - Your own solver: tutorial-solver.md
      - A light curve: tutorial-time-series.md
      - From a workspace to a limit: tutorial.md
  - Your own model:
      - cpp.md
      - kernels.md
      - problems.md
      - migrating.md
      - products.md
      - invertible.md
  - Time series:
      - gaussian-processes.md
      - state-space.md
  - Particle physics:
      - command-line.md
      - histfactory.md
      - formats.md
      - analysis.md
      - upper-limits.md
      - scans.md
      - report.md
  - Inference:
      - fitting.md
      - sampling.md
      - hard-posteriors.md
      - figures.md
      - numpyro.md
      - pymc.md
      - blackjax.md
      - gpu.md
  - Reference:
      - api.md
      - limits.md
      - benchmarks.md
      - architecture.md
      - plugins.md
