# Glioma markers and WHO 2021 diagnosis from TCGA and CPTAC, tested on hospitals never seen.
#
# The tables are the M3C2 authors' (github.com/LHY1007/M3C2). Each is downloaded to its `path`
# unless a file is there already, and must match its `sha256`. To use an edited table, delete its
# `url` and `sha256`. `slides` may be any folder, or an s3:// prefix.
name: glioma
labels: who2021-glioma
# To add a marker:
# labels: {base: who2021-glioma, tasks: {mgmt: {classes: [unmethylated, methylated]}}}

cohorts:
  tcga:
    role: internal
    table: &tcga-table
      path: tables/TCGA.xlsx
      url: https://raw.githubusercontent.com/LHY1007/M3C2/ef66915bd3e9671312205c424fe6017915f1ed81/TCGA.xlsx
      sha256: ab832ffb7a9c645a2f2526258498336c5a903076ba32fcea163c10d53cdddecc
    slides: slides/tcga
    fetch: {source: gdc} # or idc
    # keep: {material: ffpe}
    exclude:
      - where: &held-out # Duke, Heidelberg, Besta, New South Wales and Case Western
          site: [12, E1, S9, 27, QH, TM, 19, FG]
        reason: These hospitals form the external cohort tcga-held-out.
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
    # This table's CDKN2A and CDKN2B are not GISTIC calls: -1 is any loss and 1 is none.
    # With a GISTIC table from cBioPortal, delete the cdkn mask below, and add:
    # join: [{table: tables/cptac-cna.txt, take: [CDKN2A, CDKN2B]}]
    mask:
      - task: codel
        where: {patient_id: [C3L-03405, C3L-03968, C3N-02255]}
        reason: IDH wildtype yet codeleted; true 1p/19q codeletion needs an IDH mutation.
      - task: cdkn
        reason: The table cannot tell a homozygous deletion from the loss of one copy.

  tcga-held-out:
    role: external
    table: *tcga-table
    slides: slides/tcga
    fetch: {source: gdc}
    keep: *held-out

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

split: {folds: 5} # The five folds' models are averaged. `by: hospital` keeps hospitals whole.
tiles: {size: 224, mpp: [0.5, 1.0]}
encoder: resnet50 # or uni, virchow2, h-optimus-0, any timm name, hf-hub:OWNER/MODEL
model: {name: m3c2, width: 512}
training: {seed: 0}
# ablations: [paper, baselines]
evaluation: {strata: [hospital, grade, material]}

gate:
  - {cohort: tcga-held-out, task: idh, metric: auroc, at_least: 0.80}
  - {cohort: tcga-held-out, task: diagnosis, metric: auroc, at_least: 0.70}
  # All but one of IvYGAP's patients have glioblastoma, so this is all that it can measure.
  # A floor of 0.65 takes 21 of the 25.
  # Its 25 patients cannot show two models to be within the usual margin of 0.05 of each other.
  - {cohort: ivygap, task: diagnosis, class: glioblastoma, metric: sensitivity, at_least: 0.65,
     margin: 0.2}
promotion: auto # or manual: a pass waits for `slidegate promote`
