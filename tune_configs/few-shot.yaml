description: >-
  Learn 9 of NIH's pathologies, then tell the other 5 apart from 1, 5 or 10 examples each. The paper names neither
  its five nor the distance behind its figures. For other data, choose with --set data.unseen=[...].
task: classify
while_searching:
  data.unseen: [Edema, Emphysema, Fibrosis, Pleural_Thickening, Pneumonia]
variants:
  5-way:
    paper: {1-shot euclidean: 0.4426, 5-shot euclidean: 0.4963, 10-shot euclidean: 0.5264}
seeds: [0, 1, 2]
measure: [few_shot]
