version: v2
lint:
  use: [STANDARD, COMMENTS]
  ignore_only:
    COMMENTS: [sluicer/internal]
breaking:
  use: [FILE]
