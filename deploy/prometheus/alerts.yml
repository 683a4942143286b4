# Prometheus alert rules for Fusebox. Adjust the thresholds and severities to your service.
groups:
  - name: fusebox
    rules:
      - alert: FuseboxDown
        # Any target that had Fusebox's metrics in the last day, whatever its job is called.
        expr: up == 0 and on (job, instance) max_over_time(fusebox_rules_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}, so no other alert can fire for it"

      - alert: FuseboxCallsFailing
        expr: |
          sum by (job, guard) (rate(fusebox_guard_calls_total{outcome=~"failure|timeout|open|full"}[5m]))
            / sum by (job, guard) (rate(fusebox_guard_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of calls through {{ $labels.guard }} get no real response, even if a fallback hides it"

      - alert: FuseboxBreakerOpen
        # Not state="open", which a half-open trial interrupts.
        expr: fusebox_breaker_state{state="closed"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The circuit breaker is not closed. Run: fusebox why {{ $labels.guard }}"

      - alert: FuseboxReplicaDown
        expr: fusebox_replica_state{state="closed"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The circuit breaker of replica {{ $labels.replica }} of {{ $labels.pool }} is not closed"

      - alert: FuseboxSlow
        expr: histogram_quantile(0.99, sum by (job, guard, le) (rate(fusebox_guard_attempt_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One attempt in 100 through {{ $labels.guard }} takes over a second"

      - alert: FuseboxStoreDown
        expr: fusebox_store_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} store fails: overrides cannot be stored, and fleet limits follow on_store_error"

      - alert: FuseboxRulesNotApplied
        expr: fusebox_rules_refused == 1 or fusebox_fleet_mixed_rules == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A reload was refused, or instances run different rules. Run: fusebox status"

      - alert: FuseboxCallsUnprotected
        expr: rate(fusebox_no_rules_calls_total[15m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses a {{ $labels.kind }} that its rules lack, so those calls all pass. Run: fusebox status"

      - alert: FuseboxWebhookFailing
        expr: fusebox_webhook_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver its notifications. Run: fusebox status"

      - alert: FuseboxOverrideEnding
        expr: fusebox_override_expiry_timestamp_seconds - time() < 300
        labels: {severity: info}
        annotations:
          summary: "The override of {{ $labels.kind }} {{ $labels.name }} ends within five minutes"
