if openssl.found()
  unit_tests += ['tls/quic']
endif
