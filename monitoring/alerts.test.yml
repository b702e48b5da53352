# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for the host in trouble, and none for the healthy one
    interval: 1m
    input_series:
      - { series: 'up{job="throttle",instance="ill"}', values: 0x30 }
      - { series: 'up{job="throttle",instance="well"}', values: 1x30 }
      - { series: 'throttle_last_tick_time_seconds{instance="ill"}', values: 5x30 }
      - { series: 'throttle_last_tick_time_seconds{instance="well"}', values: 5+60x30 }
      - { series: 'throttle_interface_attached{instance="ill"}', values: 0x30 }
      - { series: 'throttle_interface_attached{instance="well"}', values: 1x30 }
      - { series: 'throttle_service_protection{instance="ill",service="api",state="unprotected",reason="wrong_interface"}', values: 1x30 }
      - { series: 'throttle_service_protection{instance="well",service="api",state="protected"}', values: 1x30 }
      - { series: 'throttle_service_protection{instance="well",service="new",state="idle",reason="no_traffic"}', values: 1x30 }
      - { series: 'throttle_service_protection{instance="well",service="trial",state="unprotected",reason="dry_run"}', values: 1x30 }
      - { series: 'throttle_service_protection{instance="well",service="deploying",state="unprotected",reason="replies_not_seen"}', values: _x28 1x2 }
      - { series: 'throttle_service_admitted_total{instance="ill"}', values: 0+900x30 }
      - { series: 'throttle_service_admitted_total{instance="well"}', values: 0+900x30 }
      - { series: 'throttle_service_refused_total{instance="ill",reason="busy"}', values: 0+100x30 }
      - { series: 'throttle_service_refused_total{instance="well",reason="busy"}', values: 0+10x30 }
      - { series: 'throttle_service_refused_total{instance="well",reason="quota"}', values: 0+900x30 }
      - { series: 'throttle_pool_demand_over_capacity{instance="ill"}', values: 0.9x30 }
      - { series: 'throttle_pool_demand_over_capacity{instance="well"}', values: 0.5x25 3 0.5x3 }
      - { series: 'throttle_pool_soft_limit{instance="ill"}', values: 0.8x30 }
      - { series: 'throttle_pool_soft_limit{instance="well"}', values: 0.8x30 }
      - { series: 'throttle_level{instance="ill"}', values: 1x30 }
      - { series: 'throttle_level{instance="well"}', values: 0x30 }
      - { series: 'throttle_gate_dropped_packets_total{instance="ill",reason="blocked"}', values: 0+90000x30 }
      - { series: 'throttle_gate_dropped_packets_total{instance="well",reason="blocked"}', values: 0+600x30 }
      - { series: 'throttle_untracked_connections_total{instance="ill"}', values: 0+5x30 }
      - { series: 'throttle_untracked_connections_total{instance="well"}', values: 7x30 }
      - { series: 'throttle_list_file_fault{instance="ill",file="/etc/drop.txt",line="7"}', values: 1x30 }
      - { series: 'throttle_list_file_fault{instance="ill",file="/etc/gone.txt"}', values: 1x30 }
      - { series: 'throttle_list_file_fault{instance="well"}', values: 0x30 }
      - { series: 'throttle_warnings{instance="ill"}', values: 1x30 }
      - { series: 'throttle_warnings{instance="well"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{instance="ill"}', value: 12 }
    alert_rule_test:
      - alertname: ThrottleUnprotected
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: ill, service: api, state: unprotected, reason: wrong_interface, severity: warning }
            exp_annotations: { summary: "api on ill is unprotected (wrong_interface); `throttle status` has the fix", runbook: "/usr/share/doc/throttle/runbook.md#throttleunprotected" }
      - alertname: ThrottleListFileFaulty
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: ill, file: /etc/drop.txt, line: "7", severity: warning }
            exp_annotations: { summary: "/etc/drop.txt:7 on ill is bad, cut, empty or missing; `throttle status` says what is in force", runbook: "/usr/share/doc/throttle/runbook.md#throttlelistfilefaulty" }
          - exp_labels: { instance: ill, file: /etc/gone.txt, severity: warning }
            exp_annotations: { summary: "/etc/gone.txt on ill is bad, cut, empty or missing; `throttle status` says what is in force", runbook: "/usr/share/doc/throttle/runbook.md#throttlelistfilefaulty" }
