# The data stages of a study. Slidegate writes this file; the settings are in study.yaml.
# Its commands do this work themselves and have DVC record it. `dvc repro` gives the same.
stages:
  manifest:
    desc: Versioning tables and slides
    cmd: slidegate-stage manifest
    always_changed: true
    outs:
    - data/tables
    - data/files.csv
    - data/manifest.csv
    - data/keys.json:
        cache: false
  labels:
    desc: Auditing labels
    cmd: slidegate-stage labels
    deps:
    - data/tables
    - data/files.csv
    - data/manifest.csv
    params:
    - data/keys.json:
      - labels
    outs:
    - data/labels.csv
    - data/attributes.csv
    - data/audit.json
  split:
    desc: Splitting patients
    cmd: slidegate-stage split
    deps:
    - data/labels.csv
    - data/attributes.csv
    - data/audit.json
    - data/tables
    - data/manifest.csv
    params:
    - data/keys.json:
      - split
    outs:
    - data/splits.csv
  embed:
    desc: Embedding slides
    cmd: slidegate-stage embed
    deps:
    - data/labels.csv
    - data/attributes.csv
    - data/manifest.csv
    always_changed: true
    outs:
    - data/features.csv
