# The data stages of a study. Slidegate writes this file; the settings are in study.yaml.
# Its commands run these stages for you, and `dvc repro` does the same.
stages:
  resolve:
    desc: The study with its defaults, its --set overrides and the version of the code.
    cmd: slidegate-stage resolve
    always_changed: true
    outs:
      - data/params.json: {cache: false}
      - data/code.json: {cache: false}
  manifest:
    desc: Copies the tables and pins each slide. Only new or changed files are hashed.
    cmd: slidegate-stage manifest
    always_changed: true
    params:
      - data/params.json: [cohorts]
    outs: [data/tables, data/files.csv, data/manifest.csv]
  labels:
    desc: Reads and audits the labels.
    cmd: slidegate-stage labels
    deps: [data/tables, data/files.csv, data/manifest.csv, data/code.json]
    params:
      - data/params.json: [labels, cohorts, gate, evaluation.strata, model.column, ablations]
    outs:
      - data/labels.csv
      - data/attributes.csv
      - data/audit.json
      - reports/audit: {cache: false}
  split:
    desc: Assigns internal patients to training, validation and test.
    cmd: slidegate-stage split
    deps: [data/labels.csv, data/attributes.csv, data/audit.json, data/manifest.csv, data/code.json]
    params:
      - data/params.json: [split, labels, cohorts]
    outs: [data/splits.csv]
  embed:
    desc: Makes the bags that data/features lacks. DVC tracks their index.
    cmd: slidegate-stage embed
    always_changed: true
    deps: [data/labels.csv, data/attributes.csv, data/manifest.csv]
    params:
      - data/params.json: [tiles, encoder]
    outs: [data/features.csv]
