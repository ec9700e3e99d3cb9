# Cases of up to 4 KB. A filter picks the test; the two differ only in their number of cases.
suite: Small
defaults:
  collective: all_reduce
  datatypes: [f32, i32]
  ops: [sum, prod, min, max, avg]
  ranks: 4
  modes: threads
tests:
  - {name: Few, counts: {from: 10, to: 1000, step: 10}}
  - {name: Many, counts: {from: 1, to: 1000, step: 1}}
