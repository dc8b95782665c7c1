unit_tests += ['relay/gate', 'relay/timing']
