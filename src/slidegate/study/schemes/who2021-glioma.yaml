# Adult diffuse glioma under WHO 2021, as the M3C2 paper applies it.
# Headers and values are compared without regard to case, spaces or punctuation.
tasks:
  idh:
    classes: [wildtype, mutant]
    columns: [IDH status, IDH mutation, IDH mutation status, IDH1/2, IDH1/2 status]
    values:
      wildtype: [WT, IDH wildtype, IDH WT, not mutated, non-mutant, negative, neg]
      mutant: [mut, mutated, mutation, IDH mutant, IDH mut, R132H, IDH1 R132H, positive, pos]
  codel:
    classes: [intact, codeleted]
    columns:
      - 1p/19q
      - 1p/19q status
      - 1p/19q codel
      - 1p/19q codeletion
      - 1p/19q codeletion status
      - codeletion
      - IDH-1P10Q Subtype # cBioPortal's spelling
    values:
      intact: [non-codel, non-codeleted, not codeleted, no codeletion, retained, negative, no, false, 0]
      codeleted: [codel, codeletion, positive, yes, true, 1]
    weight: 0.3
    blocks: 2
  cdkn:
    classes: [retained, deleted]
    columns: [CDKN2A, CDKN2B, CDKN2A/B, CDKN2A status, CDKN2B status, CDKN2A/B status]
    any_column: deleted
    gistic: true
    values:
      retained: [-1, 0, 1, 2, intact, diploid, not deleted, no deletion, shallow deletion,
                 hemizygous deletion, heterozygous deletion, gain, amplification]
      deleted: [-2, homdel, homozygous deletion, deep deletion]
    codings:
      gistic: {values: {retained: [-1, 0, 1, 2], deleted: -2}}
      gistic_any_loss: {values: {retained: [0, 1, 2], deleted: [-2, -1]}}
      loss_or_none: {values: {retained: 1, deleted: -1}}
      copies: {values: {retained: [1, 2, 3, 4, 5, 6, 7, 8], deleted: 0}}
      homozygous_deletion:
        columns: [CDKN2A homozygous deletion, CDKN2B homozygous deletion,
                  CDKN2A/B homozygous deletion, CDKN2A homdel, CDKN2A/B homdel]
        values:
          retained: [no, false, 0, negative, absent]
          deleted: [yes, true, 1, positive, present]
    weight: 0.6
    blocks: 2
  nmp:
    role: histology
    classes: [absent, present]
    columns: [NMP status, necrosis or microvascular proliferation, necrosis/MVP]
    values:
      absent: [negative, no, false, 0]
      present: [positive, yes, true, 1]
    codings:
      histological_grade:
        columns: [2016 grade, WHO 2016 grade, histologic grade, histological grade,
                  neoplasm histologic grade]
        values:
          absent: [G2, G3, 2, 3, II, III, grade 2, grade 3, grade II, grade III]
          present: [G4, 4, IV, grade 4, grade IV]
          unknown: GX
        refuses:
          2021: a WHO 2021 grade 4 can rest on molecular findings alone
    weight: 3
  diagnosis:
    role: diagnosis
    classes: [glioblastoma, astrocytoma_high, astrocytoma_low, oligodendroglioma]
    rules:
      - {when: {idh: wildtype}, then: glioblastoma}
      - {when: {codel: codeleted}, then: oligodendroglioma}
      - {when: {cdkn: deleted}, then: astrocytoma_high}
      - {when: {nmp: present}, then: astrocytoma_high}
      - {then: astrocytoma_low}
impossible:
  - {idh: wildtype, codel: codeleted}
agreeing:
  - {idh: wildtype, nmp: present}
