site_name: Ladder
site_description: Find, name, prove and repair the slices where an image classifier fails.
site_dir: build/site
use_directory_urls: false  # so that the pages open from a disk, with no server

theme:
  name: material
  font: false  # the default fonts are loaded from the network
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [scripts/reference.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Guides:
      - data.md
      - models.md
      - auditing.md
      - language-models.md
      - medical.md
      - reviewing.md
      - repairs.md
      - retraining.md
      - serving.md
      - cluster.md
  - Method:
      - method.md
      - papers.md
      - benchmarks.md
  - Reference:
      - commands.md
      - settings.md
      - formats.md
  - Project:
      - development.md
      - changelog.md
