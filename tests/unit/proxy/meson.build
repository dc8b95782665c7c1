unit_tests += ['proxy/client_table', 'proxy/connection_state']
unit_tests += ['proxy/ended_clients']
