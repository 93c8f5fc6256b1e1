# Zensical builds the manual from this file.
site_name: jaxlik
site_description: Maximum likelihood for any JAX function
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py*"

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - index.md
  - tutorial.md
  - migrating.md
  - Tasks:
      - models.md
      - data.md
      - families.md
      - regression.md
      - series.md
      - results.md
      - inference.md
      - failures.md
      - files.md
      - scale.md
  - Reference:
      - reference/models.md
      - reference/built-in.md
      - reference/results.md
      - reference/inference.md
      - reference/families.md
      - reference/special.md
      - reference/plot.md
      - reference/extend.md
  - Inside jaxlik:
      - benchmarks.md
      - architecture.md
      - kernel.md
      - extending.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference/docstrings.py]
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            group_by_category: false
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
