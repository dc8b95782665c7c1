unit_tests += [
  'decode/sql',
  'decode/http',
  'decode/pairing',
  'decode/redis',
]
