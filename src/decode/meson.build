decode_sources = files(
  'conversation.c',
  'exchange.c',
  'lines.c',
  'pairing.c',
  'redis.c',
  'redis_command.c',
  'sql.c',
)
decode_libraries = []
