format_version: 6
task: classify
description: ''
set: {}
while_searching: {}
space:
  td.discount:
    grid:
    - 0.0
    choice: null
    uniform: null
    log_uniform: null
    integer: null
variants: {}
measure: []
searcher: grid
trials: null
seeds:
- 0
scheduler: none
grace_epochs: 1
metric: null
