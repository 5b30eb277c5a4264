# Tables 2 and 3 of the LMP1 paper, for a study whose own settings are the paper's best:
# multi-attention on tumour tiles, embedded by EfficientNet-B0.

# Table 2
tumour_resnet18: {encoder: resnet18}
all_tissue: {tiles.keep: tissue}
all_tissue_resnet18: {tiles.keep: tissue, encoder: resnet18}

# Table 3
clam: {model: {name: clam, width: 512}}
minet_max: {model: {name: minet_max, width: 256}}
minet_mean: {model: {name: minet_mean, width: 256}}
all_tissue_minet_max: {tiles.keep: tissue, model: {name: minet_max, width: 256}}
all_tissue_minet_mean: {tiles.keep: tissue, model: {name: minet_mean, width: 256}}
