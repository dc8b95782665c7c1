project(
  'spliced',
  'c',
  version: '0.2.0',
  license: 'BSD-2-Clause',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DSPLICED_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion',
  '-Wshadow',
  '-Wformat=2',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-fstack-protector-strong',
  # Newer c-ares marks calls as deprecated whose successors Debian 12's lacks.
  '-DCARES_NO_DEPRECATED',
  # libev's watcher macros cast between struct types.
  '-fno-strict-aliasing',
  language: 'c',
)

# These warnings need the analysis that -O2 does. With less, gcc reports correct code.
if get_option('optimization') in ['0', '1']
  add_project_arguments(
    cc.get_supported_arguments(
      '-Wno-format-overflow',
      '-Wno-format-truncation',
      '-Wno-maybe-uninitialized',
    ),
    language: 'c',
  )
endif

# musl would give a thread only 128 KiB of stack. glibc ignores this.
add_project_link_arguments('-Wl,-z,stack-size=8388608', language: 'c')

headers = include_directories('include', 'src')
openssl = dependency('openssl', version: '>=3.0', required: get_option('tls'))
libraries = [
  dependency('threads'),
  cc.find_library('m'),
  cc.find_library('resolv'),
  cc.find_library('ev', has_headers: 'ev.h'),
  dependency('jansson', version: '>=2.13'),
  dependency('libcap'),
  dependency('libmicrohttpd', version: '>=0.9.75'),
  dependency('libseccomp', version: '>=2.5.2'),
  openssl,
  dependency('libcares', version: '>=1.16'),
]

# Each folder adds its files to `sources`.
sources = []
subdir('src/base')
subdir('src/wire')
# All that splicectl shares with the daemon.
common = static_library('common', sources, include_directories: headers, dependencies: libraries)

sources = []
foreach layer : ['conf', 'tls', 'relay', 'upstream', 'mirror', 'proxy', 'upgrade', 'daemon']
  subdir('src' / layer)
endforeach

core = declare_dependency(
  link_with: [
    static_library('spliced', sources, include_directories: headers, dependencies: libraries),
    common,
  ],
  include_directories: headers,
  dependencies: libraries,
)

# The tests start these programs thousands of times, and static sanitizers load faster.
static_sanitizers = []
if cc.get_id() == 'gcc' and get_option('b_sanitize') == 'address,undefined'
  static_sanitizers = cc.get_supported_link_arguments('-static-libasan', '-static-libubsan')
endif

spliced = executable(
  'spliced',
  'src/daemon/main.c',
  link_args: static_sanitizers,
  dependencies: core,
  install: true,
  install_dir: get_option('sbindir'),
)

# For the tests: what -Dtls=disabled and -Dbpf=disabled give, without compiling everything again.
foreach feature, stand_in : {'tls': without_tls, 'bpf': without_bpf}
  executable('spliced-without-' + feature, 'src/daemon/main.c', stand_in, dependencies: core)
endforeach

# Only splicectl links the protocol decoders.
subdir('src/decode')
decode = declare_dependency(
  link_with: [
    static_library('decode', decode_sources, include_directories: headers, dependencies: decode_libraries),
    common,
  ],
  include_directories: headers,
  dependencies: decode_libraries,
)

subdir('src/ctl')
zlib = dependency('zlib')
splicectl = executable(
  'splicectl',
  ctl_sources,
  link_with: common,
  link_args: static_sanitizers,
  include_directories: headers,
  dependencies: [decode, libraries, zlib],
  install: true,
)

subdir('conf/completion')
subdir('conf')
subdir('docs')
subdir('tests/faults')
subdir('tests/unit')
subdir('tests/fuzz')
subdir('bench')
