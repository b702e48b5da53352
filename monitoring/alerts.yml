# Prometheus rules for throttle. Add this file to `rule_files`, and scrape under the job "throttle".
groups:
  - name: throttle
    rules:
      - alert: ThrottleDown
        expr: up{job="throttle"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "throttle on {{ $labels.instance }} does not answer, so adaptive limits have lapsed"
          runbook: "/usr/share/doc/throttle/runbook.md#throttledown"

      - alert: ThrottleStalled
        expr: changes(throttle_last_tick_time_seconds[3m]) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The control loop on {{ $labels.instance }} has stopped, so adaptive limits have lapsed"
          runbook: "/usr/share/doc/throttle/runbook.md#throttlestalled"

      - alert: ThrottleDetached
        expr: throttle_interface_attached == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not protected"
          runbook: "/usr/share/doc/throttle/runbook.md#throttledetached"

      - alert: ThrottleUnprotected
        expr: throttle_service_protection{state="unprotected",reason!~"dry_run|detached"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is unprotected ({{ $labels.reason }}); `throttle status` has the fix"
          runbook: "/usr/share/doc/throttle/runbook.md#throttleunprotected"

      - alert: ThrottleRefusing
        expr: >
          sum without (reason) (rate(throttle_service_refused_total{reason="busy"}[5m]))
          / (sum without (reason) (rate(throttle_service_refused_total{reason="busy"}[5m]))
             + rate(throttle_service_admitted_total[5m]))
          > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests for want of capacity"
          runbook: "/usr/share/doc/throttle/runbook.md#throttlerefusing"

      - alert: ThrottleNearCapacity
        expr: avg_over_time(throttle_pool_demand_over_capacity[5m]) > throttle_pool_soft_limit
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Demand on {{ $labels.pool }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} of its capacity"
          runbook: "/usr/share/doc/throttle/runbook.md#throttlenearcapacity"

      - alert: ThrottleDegraded
        expr: throttle_level > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is at degradation level {{ $value }}"
          runbook: "/usr/share/doc/throttle/runbook.md#throttledegraded"

      - alert: ThrottleDroppingPackets
        expr: sum without (reason) (rate(throttle_gate_dropped_packets_total[5m])) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The gate on {{ $labels.instance }} drops {{ $value | humanize }} packets a second; see `throttle sources`"
          runbook: "/usr/share/doc/throttle/runbook.md#throttledroppingpackets"

      - alert: ThrottleConnectionsUntracked
        expr: rate(throttle_untracked_connections_total[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The table of connections on {{ $labels.instance }} is full, and new ones pass unlimited"
          runbook: "/usr/share/doc/throttle/runbook.md#throttleconnectionsuntracked"

      - alert: ThrottleListFileFaulty
        expr: throttle_list_file_fault == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.file }}{{ with $labels.line }}:{{ . }}{{ end }} on {{ $labels.instance }} is bad, cut, empty or missing; `throttle status` says what is in force"
          runbook: "/usr/share/doc/throttle/runbook.md#throttlelistfilefaulty"

      - alert: ThrottleWarning
        expr: throttle_warnings > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "throttle on {{ $labels.instance }} needs attention; see `throttle status`"
          runbook: "/usr/share/doc/throttle/runbook.md#throttlewarning"
