# LMP1 expression by immunohistochemistry, as the multi-attention paper scores it.
# A table may give the class, the score, its two factors, or several of these, which must agree.
tasks:
  lmp1:
    classes: [negative, positive]
    columns: [LMP1 status, LMP1 expression, LMP1 class]
    values:
      negative: [neg, low, absent, no, false, 0]
      positive: [pos, high, present, yes, true, 1]
    score:
      columns: [LMP1 staining score, LMP1 H-score, staining score, H-score]
      most: 300
      cuts: 101
      factors:
        proportion:
          columns: [LMP1 proportion score, proportion, proportion score, percent positive]
          most: 100
        intensity:
          columns: [LMP1 intensity score, intensity, intensity score, staining intensity]
          most: 3
          words: {none: 0, negative: 0, weak: 1, intermediate: 2, moderate: 2, strong: 3}
