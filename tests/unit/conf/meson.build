unit_tests += ['conf/checks', 'conf/errors', 'conf/load', 'conf/lookups', 'conf/table', 'conf/udp']

# Linked apart, because it makes allocations fail.
test(
  'conf/memory',
  executable(
    'conf_memory',
    'memory.c',
    include_directories: include_directories('..'),
    dependencies: [core, cmocka],
    link_args: '-Wl,--wrap=calloc,--wrap=realloc',
  ),
  suite: 'unit',
  protocol: 'tap',
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  timeout: 120,
)
