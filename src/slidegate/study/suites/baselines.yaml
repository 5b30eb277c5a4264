abmil: {model.name: abmil}
clam: {model.name: clam}
transmil: {model.name: transmil}
minet_max: {model.name: minet_max}
minet_mean: {model.name: minet_mean}
logistic: {model.name: logistic, training: {learning_rate: 0.001, feature_dropout: 0}}

# What can be had without looking at a slide.
site_alone:
  model: {name: logistic, column: site, penalty: 0.01}
  training: {learning_rate: 0.03, feature_dropout: 0}
grade_alone:
  model: {name: logistic, column: grade, penalty: 0.01}
  training: {learning_rate: 0.03, feature_dropout: 0}
constant: {model.name: constant, training: {epochs: 1, warmup_epochs: 0}}
