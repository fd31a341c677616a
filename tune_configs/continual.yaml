description: >-
  The patients arrive in three parts, youngest first. After each, the mean AUC on the test patients of the old parts
  and of the new one. With replay, a quarter of the old training patients are seen again.
task: classify
variants:
  without replay:
    before:
      - {data.part: [0, 0.333]}
      - {data.part: [0.333, 0.667], priors.epochs: 0}
    set: {data.part: [0.667, 1], priors.epochs: 0}
  with replay:
    before:
      - {data.part: [0, 0.333]}
      - {data.part: [0.333, 0.667], priors.epochs: 0, data.replay_fraction: 0.25}
    set: {data.part: [0.667, 1], priors.epochs: 0, data.replay_fraction: 0.25}
seeds: [0, 1, 2]
measure: [old_and_new]
