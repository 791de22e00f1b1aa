# One job is one fleet. Its name must start with "vastfleet".
groups:
  - name: vastfleet
    rules:
      # Failures that vastfleet cannot report itself.
      - alert: VastfleetDown
        expr: group by (job) (up{job=~"vastfleet.*"}) unless on (job) vastfleet_info
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No manager of {{ $labels.job }} is running the fleet, and its instances still bill.

      - alert: VastfleetLoopStalled
        expr: max by (job) (vastfleet_loop_alive) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The control loop of {{ $labels.job }} has stopped. See its log.

      # vastfleet's own alerts. Drop these two if alerts.notify already reaches you.
      - alert: VastfleetCritical
        expr: max by (job, key) (vastfleet_alert{severity="critical"})
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} reports {{ $labels.key }}. `vastfleet status` says more."

      - alert: VastfleetWarning
        expr: max by (job, key) (vastfleet_alert{severity="warning"})
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} reports {{ $labels.key }}. `vastfleet status` says more."

      # Conditions that matter only when they persist.
      - alert: VastfleetOverSpendLimit
        expr: max by (job) (vastfleet_spend_dollars_per_hour) > 1.01 * max by (job) (vastfleet_spend_limit_dollars_per_hour)
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.job }} spends ${{ $value | printf "%.2f" }} an hour, which is over its limit.'

      - alert: VastfleetProofsLate
        expr: max by (job) (vastfleet_oldest_wait_seconds) > max by (job) (vastfleet_wait_limit_seconds)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A proof of {{ $labels.job }} has waited {{ $value | humanizeDuration }}, longer than demand.max_wait.

      - alert: VastfleetPausedWithWork
        expr: max by (job) (vastfleet_paused) == 1 and max by (job) (vastfleet_queued_proofs) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is paused with work queued. `vastfleet resume` allows launches."

      - alert: VastfleetChargesDiffer
        expr: max by (job) (abs(vastfleet_audit_charged_dollars - vastfleet_audit_booked_dollars)) > 1 + 0.1 * max by (job) (vastfleet_audit_booked_dollars)
        labels: { severity: warning }
        annotations:
          summary: 'The charges of vast.ai differed from the ledger of {{ $labels.job }} by ${{ $value | printf "%.2f" }}.'
