cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# Each folder adds its programs, one a file, to `unit_tests` as 'folder/name'.
unit_tests = []
foreach layer : ['base', 'wire', 'conf', 'tls', 'relay', 'mirror', 'upstream', 'proxy', 'decode', 'ctl']
  subdir(layer)
endforeach

foreach unit : unit_tests
  program = executable(
    unit.underscorify(),
    unit + '.c',
    unit.startswith('ctl/') ? ctl_tested : [],
    include_directories: include_directories('.'),
    dependencies: [core, decode, cmocka],
  )
  test(unit, program, suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
endforeach
