# LMP1 status of nasopharyngeal carcinoma, from a slide's tumour tiles.
# It is also the template for any study of one label.
name: lmp1
# The table needs patient and slide ids, and one or more of: `LMP1 status`; `LMP1 score` (0 to 300);
# `Proportion` (0 to 100) with `Intensity` (0 to 3). A score of 101 or more is positive.
labels: lmp1
# For a label of your own, whose column is named like its task:
# labels: {tasks: {her2: {classes: [negative, positive]}}}

cohorts: # Put your table and slides at these paths, or change them.
  internal: {role: internal, table: tables/internal.csv, slides: slides/internal}
  # external: {role: external, table: tables/external.csv, slides: slides/external}

# Finds the tumour tiles. To use all tissue, delete this section and `keep: tumour` below.
tissue:
  patches:
    - path: patches/kather100k # Colorectal tissue (Kather et al. 2018, CC BY 4.0): 11.7 GB.
      mpp: 0.5
      url: https://zenodo.org/records/1214456/files/NCT-CRC-HE-100K.zip
      md5: 6fd702d11df6292bc054397ae038a464
    # Add patches of your own organ and scanner, but none from an external cohort's slides:
    # - {path: patches/own, mpp: 0.5, rename: {tumour: TUM, stroma: STR}}
  leave_out: [NORM] # Normal colon mucosa.
  tumour: [TUM]
  # In place of `patches` and `leave_out`, a classifier that is registered already:
  # model: models:/lmp1-tissue/1

split: {folds: 3}
tiles: {size: 224, mpp: 0.5, keep: tumour, limit: null}
encoder: efficientnet_b0
model: {name: multi_attention, width: 128, dropout: 0}
# A hundred patients leave too few to choose an epoch by, so the last is kept. With several hundred,
# delete `tolerance`.
training: {epochs: 20, batch_size: 1, learning_rate: 0.0001, feature_dropout: 0, tolerance: null}
# ablations: lmp1

# Without an external cohort the study reports its cross-validation, and promotes nothing.
# gate:
#   - {cohort: external, task: lmp1, metric: auroc, at_least: 0.75}
promotion: auto # or manual: a pass waits for `slidegate promote`
