# The M3C2 paper's protocol. Its gate can only say that the evidence is insufficient: IvYGAP has
# one patient without glioblastoma. For a model that can be promoted, use the `glioma` preset.
#
# The tables are the M3C2 authors' (github.com/LHY1007/M3C2). Each is downloaded to its `path`
# unless a file is there already, and must match its `sha256`. To use an edited table, delete its
# `url` and `sha256`. `slides` may be any folder, or an s3:// prefix.
name: glioma-paper
labels: who2021-glioma

cohorts:
  tcga:
    role: internal
    table:
      path: tables/TCGA.xlsx
      url: https://raw.githubusercontent.com/LHY1007/M3C2/ef66915bd3e9671312205c424fe6017915f1ed81/TCGA.xlsx
      sha256: ab832ffb7a9c645a2f2526258498336c5a903076ba32fcea163c10d53cdddecc
    slides: slides/tcga
    fetch: {source: gdc} # or idc
    values: {cdkn: gistic_any_loss} # The authors also count the loss of one copy.
    exclude:
      - where: {slide_id: TCGA-74-6573-11A-01-TS1}
        reason: Normal tissue (sample type 11) that carries the tumour's labels.

  cptac:
    role: internal
    table:
      path: tables/CPTAC.xlsx
      url: https://raw.githubusercontent.com/LHY1007/M3C2/ef66915bd3e9671312205c424fe6017915f1ed81/CPTAC.xlsx
      sha256: 1ce5b029f186223243130c0d5f136aa716d1e36c8978991008d063a7f4cb9693
    slides: slides/cptac
    fetch: {source: idc}
    values: {cdkn: loss_or_none} # Not GISTIC calls: -1 is any loss and 1 is none.
    mask:
      - task: codel
        where: {patient_id: [C3L-03405, C3L-03968, C3N-02255]}
        reason: IDH wildtype yet codeleted; true 1p/19q codeletion needs an IDH mutation.
      - task: cdkn
        where: {patient_id: C3N-02783}
        reason: This patient's slides disagree.

  ivygap:
    role: external
    table:
      path: tables/IvYGAP.xlsx
      url: https://raw.githubusercontent.com/LHY1007/M3C2/ef66915bd3e9671312205c424fe6017915f1ed81/IvYGAP.xlsx
      sha256: 8e5d1ec5c16b84361cb9fb8e85e3eb581d5ae0f38b50e38eaffbd417b420cd73
    slides: slides/ivygap
    fetch: {source: allen}
    mpp: 0.5 # Plain JPEGs, which do not state their pixel size.
    mask:
      - task: codel
        where: {patient_id: W2}
        reason: IDH wildtype yet codeleted.

split: {validation: 0.1, test: 0.1}
tiles: {size: 224, mpp: [0.5, 1.0]}
encoder: resnet50
model: {name: m3c2, width: 512}
training:
  learning_rate: 0.003
  batch_size: 6
  epochs: 50
  warmup_epochs: 25
  weight_decay: 0.00001
  patience: null
  tolerance: 0
  feature_dropout: 0
  averaging_epochs: 0
# ablations: [paper, baselines]
evaluation: {strata: [hospital, grade, material]}

gate:
  - {cohort: ivygap, task: diagnosis, metric: auroc, at_least: 0.70}
promotion: auto
