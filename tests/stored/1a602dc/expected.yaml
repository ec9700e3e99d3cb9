- cases: ["*/n100005"]
  reason: the tail is left unwritten
  library: reference
  from: 2.28.3
  before: 2.29
  kind: tail never written
  may_pass: true
