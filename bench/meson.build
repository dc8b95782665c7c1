# Built on request, by `ninja bench/load`.
if openssl.found()
  executable(
    'load',
    'load.c',
    'client.c',
    'datagram.c',
    'histogram.c',
    'one_way.c',
    'paced.c',
    'queries.c',
    'round.c',
    'server.c',
    'short.c',
    'stream.c',
    'tls.c',
    include_directories: headers,
    dependencies: openssl,
    build_by_default: false,
  )
endif
subdir('methods')
