unit_tests += [
  'decode/mysql',
  'decode/sql',
  'decode/http',
  'decode/pairing',
  'decode/redis',
]
