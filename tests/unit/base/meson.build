unit_tests += ['base/address', 'base/line_writer', 'base/loop', 'base/map', 'base/text', 'base/units']
unit_tests += ['base/hash_table', 'base/job', 'base/json', 'base/secrets', 'base/timeout']
