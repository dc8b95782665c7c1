unit_tests += [
  'decode/sql',
]
