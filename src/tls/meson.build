without_tls = files('absent.c')
with_tls = files(
  'client.c',
  'context.c',
  'credentials.c',
  'input.c',
  'key_file.c',
  'loader.c',
  'login_crypto.c',
  'offload.c',
  'pacing.c',
  'quic.c',
  'quic_keys.c',
  'records.c',
  'refusal.c',
  'server.c',
  'session.c',
  'tickets.c',
)
sources += openssl.found() ? with_tls : without_tls
sources += files('metrics.c')
