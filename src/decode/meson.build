decode_sources = files(
  'conversation.c',
  'exchange.c',
  'http.c',
  'http_target.c',
  'postgres.c',
  'postgres_answers.c',
  'postgres_framer.c',
  'postgres_pairing.c',
  'postgres_parameters.c',
  'postgres_requests.c',
  'postgres_statements.c',
  'lines.c',
  'pairing.c',
  'redis.c',
  'redis_command.c',
  'sql.c',
)
decode_libraries = []
