# Only in build/fuzz, where all the code is instrumented: see scripts/fuzz.sh.
if '-fsanitize=fuzzer-no-link' not in get_option('c_args')
  subdir_done()
endif

ctl = '../../src/ctl'
fuzz_helpers = static_library(
  'fuzz_helpers',
  'jail.c',
  'mutate.c',
  'test_daemon.c',
  ctl / 'capture/decoder.c',
  ctl / 'capture/file_order.c',
  ctl / 'capture/flow.c',
  ctl / 'capture/flow_table.c',
  ctl / 'capture/fragments.c',
  ctl / 'capture/input.c',
  ctl / 'capture/progress.c',
  ctl / 'capture/reader.c',
  ctl / 'capture/reorder.c',
  ctl / 'capture/skipped.c',
  ctl / 'capture/tracker.c',
  ctl / 'capture/udp_tracker.c',
  ctl / 'ui/output.c',
  dependencies: [core, zlib],
)
fuzz_entry = static_library('fuzz_entry', 'fuzz.c', dependencies: core)

# Each target, and the functions that it replaces through the linker's --wrap.
fuzz_targets = {
  'capture': ['tracker_init', 'output_complain'],
  'check_protocols': [],
  'check_reply': [],
  'conf': ['open64', 'stat64', 'glob64', 'getenv', 'getpwnam_r', 'source_read_named', 'nearest_offer'],
  'control': [],
  'handover': ['ares_init_options'],
  'hello': [],
  'http_host': [],
  'metrics': [],
  'mysql': [],
  'postgres': [],
  'postgres_opening': [],
  'proxy_header': [],
  'quic': [],
  'redis_http': [],
  'resume': [],
}

foreach name, wrapped : fuzz_targets
  link_args = ['-fsanitize=fuzzer']
  foreach function : wrapped
    link_args += '-Wl,--wrap=' + function
  endforeach
  executable(
    name,
    name + '.c',
    link_whole: fuzz_entry,
    link_with: fuzz_helpers,
    link_args: link_args,
    dependencies: [core, decode, zlib],
  )
endforeach
