description: The diagnostic agent's layers, with 4 heads, and its heads, with 2 layers. Each trial gets an attention.png.
task: classify
while_searching: {classifier.probe_share: 0} # The probe would hide the differences.
variants:
  1 layer, 4 heads: {set: {classifier.layers: 1, classifier.heads: 4}}
  2 layers, 4 heads: {set: {classifier.layers: 2, classifier.heads: 4}}
  3 layers, 4 heads: {set: {classifier.layers: 3, classifier.heads: 4}}
  4 layers, 4 heads: {set: {classifier.layers: 4, classifier.heads: 4}}
  5 layers, 4 heads: {set: {classifier.layers: 5, classifier.heads: 4}}
  6 layers, 4 heads: {set: {classifier.layers: 6, classifier.heads: 4}}
  2 layers, 1 head: {set: {classifier.layers: 2, classifier.heads: 1}}
  2 layers, 2 heads: {set: {classifier.layers: 2, classifier.heads: 2}}
  2 layers, 8 heads: {set: {classifier.layers: 2, classifier.heads: 8}}
seeds: [0, 1, 2]
measure: [test, attention]
