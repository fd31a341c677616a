description: Where the prior agents learn. Name the other data with --input xray=PATH and --input natural=PATH.
task: classify
while_searching: {classifier.probe_share: 0} # The probe would hide the differences.
variants:
  same data: {}
  another X-ray set:
    before: [{data.path: $xray}]
    set: {init_from.parts: priors, priors.epochs: 0}
  natural images:
    before: [{data.path: $natural}]
    set: {init_from.parts: priors, priors.epochs: 0}
  no priors:
    set: {classifier.priors: [], priors.epochs: 0}
seeds: [0, 1, 2]
measure: [test]
