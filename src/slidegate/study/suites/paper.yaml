# The ablations of the M3C2 paper.

# Tables 4 and 5
disentanglement_v1: {model.disentanglement_form: v1}
disentanglement_v2: {model.disentanglement_form: v2}
no_disentanglement_loss: {model.disentanglement: 0}
no_graph: {model.graph_alpha: 0}
no_lc_loss: {model.label_correlation: 0}
no_dcc_loss: {model.confidence: 0}

# Figure 7
no_modulation: {model.modulation: none}
no_guide: {model.modulation: unguided}
no_rescaling: {model.modulation: unscaled}

# Table 6
low_magnification: {model.magnification: low}
high_magnification: {model.magnification: high}
concatenated: {model.fusion: concatenate}
added: {model.fusion: add}

# Table 7
no_histology_task: {model.without: histology}
no_marker_tasks: {model.without: marker}
diagnosis_only: {model.without: [histology, marker]}

# Table 1
conference:
  model: {magnification: high, fusion: concatenate, pooling: mean, modulation: none}
