# Alert rules for spliced. The manual's Operations page explains them.
groups:
  - name: spliced
    rules:
      # Earlier samples tell which targets are spliced, so the job may have any name.
      - alert: SplicedDown
        expr: up == 0 and on (job, instance) last_over_time(spliced_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: spliced on {{ $labels.instance }} does not answer.

      - alert: NoServerLeft
        expr: spliced_upstream_active_servers == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Upstream {{ $labels.upstream }} has no server to use.

      # A healthy replica is down in the primary's upstream. A check with role= says so. With other
      # checks, such as Patroni's, the sign is that the address passes another upstream's checks.
      - alert: ServerDown
        expr: >-
          spliced_server_state{state="down"} == 1
          unless ignoring (state) spliced_server_other_role == 1
          unless ignoring (state, upstream, server) (
            spliced_server_state{state="up"} == 1
            and ignoring (state) spliced_server_check_duration_seconds
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Server {{ $labels.upstream }}/{{ $labels.server }} is down.

      - alert: ServerFlapping
        expr: increase(spliced_server_health_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Server {{ $labels.upstream }}/{{ $labels.server }} keeps going down and up.

      # `for` is longer than the range, so the failures of one failover raise no alert.
      - alert: ServerUnreachable
        expr: rate(spliced_server_connects_total{result="failure"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Connects to server {{ $labels.upstream }}/{{ $labels.server }} keep failing.

      - alert: ClientsQueued
        expr: spliced_upstream_queued > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Clients are waiting for a server of upstream {{ $labels.upstream }}.

      - alert: NearConnectionLimit
        expr: sum without (listener) (spliced_connections) / spliced_connections_limit > 0.8
        labels: {severity: warning}
        annotations:
          summary: spliced uses {{ $value | humanizePercentage }} of its connections.

      - alert: ListenerNearConnectionLimit
        expr: spliced_connections / spliced_listener_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Listener {{ $labels.listener }} is near its max-connections.

      - alert: ServerNearConnectionLimit
        expr: spliced_server_connections / spliced_server_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Server {{ $labels.upstream }}/{{ $labels.server }} is near its max-connections.

      - alert: NearSessionLimit
        expr: spliced_sessions / spliced_sessions_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: spliced uses {{ $value | humanizePercentage }} of its UDP sessions.

      - alert: ListenerNearSessionLimit
        expr: spliced_listener_sessions / spliced_listener_sessions_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Listener {{ $labels.listener }} is near its limit of UDP sessions.

      - alert: DatagramsDropped
        expr: rate(spliced_datagrams_dropped_total{reason!~"denied|unexpected-answer"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Listener {{ $labels.listener }} drops datagrams ({{ $labels.reason }}).

      - alert: MirrorLosesBytes
        expr: increase(spliced_mirror_dropped_bytes_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.mirror }} has lost bytes.

      - alert: LogLinesDropped
        expr: increase(spliced_log_dropped_lines_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.log }} log has lost lines.

      - alert: FastPathLost
        expr: rate(spliced_copy_fallbacks_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Streams are copied for lack of pipes ({{ $labels.reason }}).

      - alert: ReloadFailed
        expr: spliced_last_reload_successful == 0
        labels: {severity: warning}
        annotations:
          summary: The last reload failed. An earlier conf is in force.

      - alert: UpgradeFailed
        expr: increase(spliced_upgrades_total{result="failure"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: An upgrade failed in the last hour.

      - alert: CertificateExpiresSoon
        expr: spliced_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: Certificate {{ $labels.subject }} in {{ $labels.file }} expires within 14 days.
