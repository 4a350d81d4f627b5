# mkdocs build --strict -f .mkdocs.yml
site_name: lowdim
site_description: Exact, fast dimension reduction for data larger than memory
site_dir: build/site
use_directory_urls: false  # so that the built site also opens from a folder
exclude_docs: __pycache__/
extra_css: [site.css]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
  navigation_depth: 2

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            members_order: [__all__, alphabetical]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Guide:
      - which-method.md
      - recipes.md
      - command-line.md
      - files.md
      - formats.md
      - scale.md
      - pca.md
      - wide.md
      - streaming.md
      - regression.md
      - selection.md
      - isomap.md
      - plots.md
      - eigensolvers.md
      - embedding.md
      - from-scikit-learn.md
  - Reference:
      - lowdim: reference/lowdim.md
      - lowdim.linalg: reference/linalg.md
      - lowdim.kernels: reference/kernels.md
      - lowdim.plot: reference/plot.md
  - About:
      - accuracy.md
      - performance.md
      - tracking.md
      - architecture.md
      - changelog.md
