prefix = get_option('prefix')

# spliced and logrotate read from /etc, so install there even under the default prefix /usr/local.
sysconfdir = prefix / get_option('sysconfdir')
if sysconfdir == '/usr/local/etc'
  sysconfdir = '/etc'
endif
conf_path = sysconfdir / 'spliced/spliced.conf'

# Operators edit these files, and install_data() would overwrite their changes.
install_if_absent = '''
  if [ -e "$DESTDIR$2" ] || [ -L "$DESTDIR$2" ]; then
    echo "Keeping $DESTDIR$2"
  else
    echo "Installing $DESTDIR$2" && install -D -m 644 "$1" "$DESTDIR$2"
  fi
'''
foreach source, target : {
  'spliced.conf': conf_path,
  'logrotate/spliced': sysconfdir / 'logrotate.d/spliced',
}
  meson.add_install_script('sh', '-c', install_if_absent, 'sh', files(source), target)
endforeach

install_data(
  'spliced.conf',
  'systemd/kernel-relay.conf',
  'systemd/spliced.socket',
  'systemd/transparent.conf',
  'examples/dns.conf',
  'examples/ftp.conf',
  'examples/syslog.conf',
  'examples/galera.conf',
  'examples/http3.conf',
  'examples/kube-apiserver.conf',
  'examples/load-balancer.conf',
  'examples/mysql.conf',
  'examples/patroni.conf',
  'examples/postgres-tls.conf',
  'examples/postgres.conf',
  'examples/redis.conf',
  'examples/smtp.conf',
  'examples/sni.conf',
  'examples/sni.map',
  'examples/source-client.conf',
  'examples/tls.conf',
  'kubernetes/spliced.yaml',
  install_dir: get_option('datadir') / 'doc/spliced/examples',
)
install_data('prometheus/alerts.yml', install_dir: get_option('datadir') / 'spliced/prometheus')
install_data('grafana/spliced.json', install_dir: get_option('datadir') / 'spliced/grafana')
install_data('systemd/sysusers.conf', rename: 'spliced.conf', install_dir: 'lib/sysusers.d')

configure_file(
  input: 'systemd/spliced.service.in',
  output: 'spliced.service',
  configuration: {
    'bindir': prefix / get_option('bindir'),
    'sbindir': prefix / get_option('sbindir'),
    'conf': conf_path,
  },
  install_dir: get_option('unitdir'),
)

# When run as spliced-extcap, splicectl acts as a capture interface for Wireshark.
extcapdirs = [get_option('extcapdir')]
if extcapdirs == ['']
  # Wireshark looks in libexec from version 4.6 on. Earlier versions look in lib.
  extcapdirs = [get_option('libdir') / 'wireshark/extcap']
  if get_option('libexecdir') != get_option('libdir')
    extcapdirs += get_option('libexecdir') / 'wireshark/extcap'
  endif
endif
foreach extcapdir : extcapdirs
  install_symlink(
    'spliced-extcap',
    pointing_to: prefix / get_option('bindir') / 'splicectl',
    install_dir: extcapdir,
  )
endforeach
