# Run with: promtool test rules alerts_test.yml
# A series has one sample a minute. "1x9 0x10" is 1 until minute 9, and 0 from minute 10 to 20.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: SplicedDown
    interval: 1m
    input_series:
      - series: up{job="j", instance="gone"}
        values: 1 0x20
      - series: spliced_build_info{job="j", instance="gone"}
        values: 1 stale
      - series: up{job="j", instance="fine"}
        values: 1x20
      - series: spliced_build_info{job="j", instance="fine"}
        values: 1x20
      - series: up{job="other", instance="gone"}
        values: 0x20
    alert_rule_test:
      - {alertname: SplicedDown, eval_time: 2m, exp_alerts: []}
      - alertname: SplicedDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: gone}
            exp_annotations: {summary: spliced on gone does not answer.}

  - name: NoServerLeft
    interval: 1m
    input_series:
      - series: spliced_upstream_active_servers{upstream="db"}
        values: 1 0x20
      - series: spliced_upstream_active_servers{upstream="web"}
        values: 1x20
    alert_rule_test:
      - {alertname: NoServerLeft, eval_time: 1m, exp_alerts: []}
      - alertname: NoServerLeft
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: db}
            exp_annotations: {summary: Upstream db has no server to use.}

  - name: ServerDown
    interval: 1m
    input_series:
      - series: spliced_server_state{upstream="db", server="a", address="a:1", state="down"}
        values: 1x20
      - series: spliced_server_state{upstream="db", server="a", address="a:1", state="up"}
        values: 0x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 0x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="up"}
        values: 1x20
    alert_rule_test:
      - {alertname: ServerDown, eval_time: 4m, exp_alerts: []}
      - alertname: ServerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: db, server: a, address: "a:1", state: down}
            exp_annotations: {summary: Server db/a is down.}

  - name: ServerFlapping
    interval: 1m
    input_series:
      - series: spliced_server_health_changes_total{upstream="db", server="a"}
        values: 0+1x20
      - series: spliced_server_health_changes_total{upstream="db", server="b"}
        values: 1x9 2 3x10
    alert_rule_test:
      - {alertname: ServerFlapping, eval_time: 3m, exp_alerts: []}
      - alertname: ServerFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: db, server: a}
            exp_annotations: {summary: Server db/a keeps going down and up.}

  - name: ServerUnreachable
    interval: 1m
    input_series:
      - series: spliced_server_connects_total{upstream="db", server="a", result="failure"}
        values: 0+1x20
      - series: spliced_server_connects_total{upstream="db", server="b", result="failure"}
        values: 0x12 5 9x8
      - series: spliced_server_connects_total{upstream="db", server="b", result="success"}
        values: 0+9x20
    alert_rule_test:
      - {alertname: ServerUnreachable, eval_time: 9m, exp_alerts: []}
      - alertname: ServerUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: db, server: a, result: failure}
            exp_annotations: {summary: Connects to server db/a keep failing.}

  - name: ClientsQueued
    interval: 1m
    input_series:
      - series: spliced_upstream_queued{upstream="db"}
        values: 3x20
      - series: spliced_upstream_queued{upstream="web"}
        values: 0x20
    alert_rule_test:
      - {alertname: ClientsQueued, eval_time: 4m, exp_alerts: []}
      - alertname: ClientsQueued
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: db}
            exp_annotations: {summary: Clients are waiting for a server of upstream db.}

  - name: NearConnectionLimit
    interval: 1m
    input_series:
      - series: spliced_connections{listener="a"}
        values: 40x20
      - series: spliced_connections{listener="b"}
        values: 40x9 50x10
      - series: spliced_connections_limit
        values: 100x20
    alert_rule_test:
      - {alertname: NearConnectionLimit, eval_time: 9m, exp_alerts: []}
      - alertname: NearConnectionLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: spliced uses 90% of its connections.}

  - name: ListenerNearConnectionLimit
    interval: 1m
    input_series:
      - series: spliced_connections{listener="a"}
        values: 8x9 9x10
      - series: spliced_listener_connections_limit{listener="a"}
        values: 10x20
      - series: spliced_connections{listener="unlimited"}
        values: 900x20
    alert_rule_test:
      - {alertname: ListenerNearConnectionLimit, eval_time: 14m, exp_alerts: []}
      - alertname: ListenerNearConnectionLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, listener: a}
            exp_annotations: {summary: Listener a is near its max-connections.}

  - name: ServerNearConnectionLimit
    interval: 1m
    input_series:
      - series: spliced_server_connections{upstream="db", server="a"}
        values: 8x9 9x10
      - series: spliced_server_connections_limit{upstream="db", server="a"}
        values: 10x20
      - series: spliced_server_connections{upstream="db", server="unlimited"}
        values: 900x20
    alert_rule_test:
      - {alertname: ServerNearConnectionLimit, eval_time: 14m, exp_alerts: []}
      - alertname: ServerNearConnectionLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: db, server: a}
            exp_annotations: {summary: Server db/a is near its max-connections.}

  - name: NearSessionLimit
    interval: 1m
    input_series:
      - series: spliced_sessions
        values: 8x9 9x10
      - series: spliced_sessions_limit
        values: 10x20
    alert_rule_test:
      - {alertname: NearSessionLimit, eval_time: 14m, exp_alerts: []}
      - alertname: NearSessionLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: spliced uses 90% of its UDP sessions.}

  - name: ListenerNearSessionLimit
    interval: 1m
    input_series:
      - series: spliced_listener_sessions{listener="a"}
        values: 8x9 9x10
      - series: spliced_listener_sessions_limit{listener="a"}
        values: 10x20
    alert_rule_test:
      - {alertname: ListenerNearSessionLimit, eval_time: 14m, exp_alerts: []}
      - alertname: ListenerNearSessionLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, listener: a}
            exp_annotations: {summary: Listener a is near its limit of UDP sessions.}

  - name: DatagramsDropped
    interval: 1m
    input_series:
      - series: spliced_datagrams_dropped_total{listener="a", reason="no-server"}
        values: 0+1x20
      - series: spliced_datagrams_dropped_total{listener="a", reason="denied"}
        values: 0+1x20
      - series: spliced_datagrams_dropped_total{listener="a", reason="unexpected-answer"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: DatagramsDropped, eval_time: 9m, exp_alerts: []}
      - alertname: DatagramsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, listener: a, reason: no-server}
            exp_annotations: {summary: Listener a drops datagrams (no-server).}

  - name: MirrorLosesBytes
    interval: 1m
    input_series:
      - series: spliced_mirror_dropped_bytes_total{mirror="m"}
        values: 5x17 9x2
    alert_rule_test:
      - {alertname: MirrorLosesBytes, eval_time: 17m, exp_alerts: []}
      - alertname: MirrorLosesBytes
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, mirror: m}
            exp_annotations: {summary: Mirror m has lost bytes.}

  - name: LogLinesDropped
    interval: 1m
    input_series:
      - series: spliced_log_dropped_lines_total{log="access"}
        values: 5x17 9x2
    alert_rule_test:
      - {alertname: LogLinesDropped, eval_time: 17m, exp_alerts: []}
      - alertname: LogLinesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, log: access}
            exp_annotations: {summary: The access log has lost lines.}

  - name: FastPathLost
    interval: 1m
    input_series:
      - series: spliced_copy_fallbacks_total{reason="quota"}
        values: 0+1x20
      - series: spliced_copy_fallbacks_total{reason="budget"}
        values: 7x20
    alert_rule_test:
      - {alertname: FastPathLost, eval_time: 9m, exp_alerts: []}
      - alertname: FastPathLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: quota}
            exp_annotations: {summary: Streams are copied for lack of pipes (quota).}

  - name: ReloadFailed
    interval: 1m
    input_series:
      - series: spliced_last_reload_successful
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: ReloadFailed, eval_time: 9m, exp_alerts: []}
      - alertname: ReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The last reload failed. An earlier conf is in force.}

  - name: UpgradeFailed
    interval: 1m
    input_series:
      - series: spliced_upgrades_total{result="failure"}
        values: 0x9 1x10
      - series: spliced_upgrades_total{result="success"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: UpgradeFailed, eval_time: 9m, exp_alerts: []}
      - alertname: UpgradeFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, result: failure}
            exp_annotations: {summary: An upgrade failed in the last hour.}

  - name: CertificateExpiresSoon
    interval: 1m
    input_series:
      - series: spliced_certificate_expiry_timestamp_seconds{file="a.pem", subject="a"}
        values: 1210200x20
    alert_rule_test:
      - {alertname: CertificateExpiresSoon, eval_time: 9m, exp_alerts: []}
      - alertname: CertificateExpiresSoon
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, file: a.pem, subject: a}
            exp_annotations: {summary: Certificate a in a.pem expires within 14 days.}

  - name: A healthy replica behind a role check raises nothing
    interval: 1m
    input_series:
      - series: spliced_server_state{upstream="db", server="a", address="a:1", state="up"}
        values: 1x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="up"}
        values: 0x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 1x20
      - series: spliced_server_other_role{upstream="db", server="b", address="b:1"}
        values: 1x20
      - series: spliced_server_checks_total{upstream="db", server="b", result="other-role"}
        values: 0+30x20
      - series: spliced_upstream_active_servers{upstream="db"}
        values: 1x20
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[20m])", eval_time: 20m, exp_samples: []}

  - name: A replica that passes the checks of another upstream raises nothing
    interval: 1m
    input_series:
      - series: spliced_server_check_duration_seconds{upstream="read", server="b",
          address="b:1"}
        values: 0.001x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 1x20
      - series: spliced_server_state{upstream="read", server="b", address="b:1", state="up"}
        values: 1x20
      - series: spliced_upstream_active_servers{upstream="db"}
        values: 1x20
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[20m])", eval_time: 20m, exp_samples: []}

  - name: Replicas without a primary raise NoServerLeft alone
    interval: 1m
    input_series:
      - series: spliced_server_state{upstream="db", server="a", address="a:1", state="down"}
        values: 1x20
      - series: spliced_server_other_role{upstream="db", server="a", address="a:1"}
        values: 1x20
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 1x20
      - series: spliced_server_other_role{upstream="db", server="b", address="b:1"}
        values: 1x20
      - series: spliced_upstream_active_servers{upstream="db"}
        values: 0x20
    promql_expr_test:
      - expr: count by (alertname, server) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NoServerLeft"}', value: 1}

  - name: A replica that stops answering raises ServerDown
    interval: 1m
    input_series:
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 1x20
      - series: spliced_server_other_role{upstream="db", server="b", address="b:1"}
        values: 1x9 stale
      - series: spliced_upstream_active_servers{upstream="db"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, server) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ServerDown", server="b"}', value: 1}

  - name: Being up in an upstream without checks hides nothing
    interval: 1m
    input_series:
      - series: spliced_server_state{upstream="db", server="b", address="b:1", state="down"}
        values: 1x20
      - series: spliced_server_state{upstream="read", server="b", address="b:1", state="up"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, server) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ServerDown", server="b"}', value: 1}
