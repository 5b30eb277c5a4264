# Slidegate's LMP1 demo. The slides and patches are synthetic: drawn, with the label in the tumour.
name: synthetic-lmp1
labels: lmp1
cohorts:
  internal: {role: internal, table: synthetic/internal.csv, slides: synthetic/internal}
  external: {role: external, table: synthetic/external.csv, slides: synthetic/external}
tissue:
  patches: {path: synthetic/patches, mpp: 0.5}
  backbone: resnet18
  training: {epochs: 3, decay_epochs: 2, batch_size: 16}
split: {folds: 3}
tiles: {size: 64, mpp: 1.0, keep: tumour, limit: null}
encoder: efficientnet_b0
model: {name: multi_attention, width: 128, dropout: 0}
training: {epochs: 10, batch_size: 1, learning_rate: 0.0003, feature_dropout: 0, tolerance: null}
gate: # So few patients can show a new model to be as good as the champion only within a wide margin.
  - {cohort: external, task: lmp1, metric: auroc, at_least: 0.70, margin: 0.25}
promotion: auto
