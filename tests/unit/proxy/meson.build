unit_tests += ['proxy/client_table', 'proxy/connection_state']
