# Defects of released NCCL. docs/nccl.md has a reproducer for each. Each range holds the releases in
# which the defect was seen; others may have it too.
#
#   cclcheck run --expected-failures expected-failures/nccl.yaml

- cases: ["*/r1/*e?m?/avg*", "*/r1/*e?m?/premul_*"]
  reason: on one rank, NCCL refuses avg and PreMulSum of fp8
  library: nccl
  from: 2.28.3
  before: 2.32.4
  kind: library error 4
