# 1,008,000 cases that cost as little as a case can, to weigh the supervisor.
suite: Million
tests:
  - name: Cases
    collective: all_reduce
    datatypes: all
    ops: all
    counts: {from: 1, to: 120, step: 1}
    input_offsets: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    output_offsets: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    ranks: 1
    modes: single
