unit_tests += ['wire/check_reply', 'wire/checksum', 'wire/dump', 'wire/exposition', 'wire/pcapng']
unit_tests += ['wire/dns_message', 'wire/hello', 'wire/proxy_header', 'wire/state', 'wire/verdict']
unit_tests += ['wire/tail']
