# Slidegate's demo. The slides are synthetic: drawn, with the labels planted in their cells.
name: synthetic-demo
labels: who2021-glioma
cohorts:
  internal: {role: internal, table: synthetic/internal.csv, slides: synthetic/internal}
  external: {role: external, table: synthetic/external.csv, slides: synthetic/external}
split: {test: 0.15, validation: 0.2}
tiles: {size: 128, mpp: [1.0, 2.0]}
encoder: resnet18
model: {name: m3c2, width: 64}
training: {epochs: 12, batch_size: 4, learning_rate: 0.001}
gate: # So few patients can show a new model to be as good as the champion only within a wide margin.
  - {cohort: external, task: idh, metric: auroc, at_least: 0.70, margin: 0.25}
  - {cohort: external, task: diagnosis, metric: auroc, at_least: 0.70, margin: 0.25}
promotion: auto
