unit_tests += [
  'decode/mysql',
  'decode/postgres',
  'decode/sql',
  'decode/http',
  'decode/pairing',
  'decode/redis',
]
