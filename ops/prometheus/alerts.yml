# Every alert has a case in alerts_test.yml and an entry in docs/running/runbooks.md.
groups:
  - name: faceleaf
    rules:
      - alert: FaceleafNoWorkers
        expr: absent(faceleaf_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus reaches no Faceleaf worker.
          runbook_url: docs/running/runbooks.md#no-workers

      # A gallery is known only by its workers' metrics, so these two remember it for a day.
      - alert: FaceleafNoSearchWorker
        expr: |
          max by (gallery) (max_over_time(faceleaf_ready[1d]))
          unless max by (gallery) (faceleaf_ready{role=~"all|search"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker of {{ $labels.gallery }} is ready to answer.
          runbook_url: docs/running/runbooks.md#no-workers

      # A worker of both roles that is only stale still stores events, but is not ready.
      - alert: FaceleafNoIngestWorker
        expr: |
          max by (gallery) (max_over_time(faceleaf_ready[1d]))
          unless max by (gallery) (faceleaf_ready{role=~"all|ingest"}) == 1
          unless sum by (gallery) (increase(faceleaf_events_total[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker of {{ $labels.gallery }} is ready to store events.
          runbook_url: docs/running/runbooks.md#no-workers

      - alert: FaceleafSliceMissing
        expr: max by (gallery, slice) (faceleaf_slice_missing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready for slice {{ $labels.slice }} of {{ $labels.gallery }}, so its requests fail.
          runbook_url: docs/running/runbooks.md#missing-slice

      - alert: FaceleafStaleMirror
        expr: faceleaf_mirror_staleness_seconds > faceleaf_max_staleness_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind {{ $labels.gallery }}, and refuses requests."
          runbook_url: docs/running/runbooks.md#stale-replica

      - alert: FaceleafIngestLag
        expr: max by (gallery) (faceleaf_ingest_lag_records) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} records of {{ $labels.gallery }} wait in Kafka."
          runbook_url: docs/running/runbooks.md#lag

      - alert: FaceleafSightingsWaiting
        expr: max by (gallery) (faceleaf_waiting_sightings) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Sightings of {{ $labels.gallery }} wait for a worker, and Kafka deletes them after an hour.
          runbook_url: docs/running/runbooks.md#waiting-sightings

      - record: gallery:faceleaf_recall_expected:increase30m
        expr: sum by (gallery) (increase(faceleaf_recall_expected_total[30m]))

      - record: gallery:faceleaf_recall_missed:increase30m
        expr: |
          gallery:faceleaf_recall_expected:increase30m - sum by (gallery) (increase(faceleaf_recall_found_total[30m]))

      # Half as many misses again as the target allows, and too many to be chance.
      - alert: FaceleafLowRecall
        expr: |
          (gallery:faceleaf_recall_missed:increase30m >= 30) / gallery:faceleaf_recall_expected:increase30m
          > 1.5 * (1 - max by (gallery) (faceleaf_recall_target))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Searches of {{ $labels.gallery }} miss {{ $value | humanizePercentage }} of their matches.
          runbook_url: docs/running/runbooks.md#low-recall

      # The next three compare the last half hour with the day before it, given enough samples of both.
      - alert: FaceleafMatchRateShift
        expr: |
          abs(
            sum by (gallery, source) (increase(faceleaf_matched_total[30m]))
            / (sum by (gallery, source) (increase(faceleaf_compared_total[30m])) >= 200)
            -
            sum by (gallery, source) (increase(faceleaf_matched_total[1d] offset 30m))
            / (sum by (gallery, source) (increase(faceleaf_compared_total[1d] offset 30m)) >= 1000)
          ) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The chance that a {{ $labels.source }} of {{ $labels.gallery }} matches has moved by {{ $value | humanizePercentage }}.
          runbook_url: docs/running/runbooks.md#accuracy-shift

      - alert: FaceleafDistanceShift
        expr: |
          abs(
            sum by (gallery, source) (increase(faceleaf_best_distance_sum[30m]))
            / (sum by (gallery, source) (increase(faceleaf_best_distance_count[30m])) >= 200)
            / (
              (sum by (gallery, source) (increase(faceleaf_best_distance_sum[1d] offset 30m)) > 0)
              / (sum by (gallery, source) (increase(faceleaf_best_distance_count[1d] offset 30m)) >= 1000)
            ) - 1
          ) > 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The mean best distance of a {{ $labels.source }} of {{ $labels.gallery }} has moved by {{ $value | humanizePercentage }}.
          runbook_url: docs/running/runbooks.md#accuracy-shift

      - alert: FaceleafIdentificationDrop
        expr: |
          sum by (gallery) (increase(faceleaf_identification_trials_total{outcome="missed"}[30m]))
          / (sum by (gallery) (increase(faceleaf_identification_trials_total[30m])) >= 200)
          -
          sum by (gallery) (increase(faceleaf_identification_trials_total{outcome="missed"}[1d] offset 30m))
          / (sum by (gallery) (increase(faceleaf_identification_trials_total[1d] offset 30m)) >= 1000)
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Identification accuracy of {{ $labels.gallery }} has fallen by {{ $value | humanizePercentage }}.
          runbook_url: docs/running/runbooks.md#accuracy-shift

      - alert: FaceleafLateAlerts
        expr: histogram_quantile(0.9, sum by (gallery, le) (rate(faceleaf_alert_seconds_bucket[10m]))) > 2.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 10% of the watchlist alerts of {{ $labels.gallery }} take over {{ $value | humanizeDuration }}.
          runbook_url: docs/running/runbooks.md#late-alerts

      # A camera that was stopped on purpose has no series. With the 30 s that make one silent, this fires in a minute.
      - alert: FaceleafCameraDown
        expr: max by (gallery, camera) (faceleaf_camera_up) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: The camera {{ $labels.camera }} of {{ $labels.gallery }} is down or silent.
          runbook_url: docs/running/runbooks.md#a-camera-is-down-or-lagging

      - alert: FaceleafCameraLagging
        expr: max by (gallery, camera) (faceleaf_camera_lag_seconds) > 3
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: The camera {{ $labels.camera }} of {{ $labels.gallery }} is {{ $value | humanizeDuration }} late.
          runbook_url: docs/running/runbooks.md#a-camera-is-down-or-lagging

      - alert: FaceleafDeliveryStuck
        expr: max by (gallery, destination) (faceleaf_destination_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The alerts of {{ $labels.gallery }} are not reaching {{ $labels.destination }}.
          runbook_url: docs/running/runbooks.md#undelivered-alerts

      # The count is the gallery's and not a worker's, so it is compared across workers that come and go.
      - alert: FaceleafAlertsSetAside
        expr: |
          max by (gallery, destination) (faceleaf_destination_set_aside)
          > min by (gallery, destination) (min_over_time(faceleaf_destination_set_aside[15m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} refused an alert of {{ $labels.gallery }}, and will not get it."
          runbook_url: docs/running/runbooks.md#undelivered-alerts

      # An overloaded worker still answers each request quickly; the delay then shows in the queue.
      - alert: FaceleafSlowSearch
        expr: |
          histogram_quantile(0.99, sum by (gallery, le) (rate(faceleaf_search_seconds_bucket[5m]))) > 0.25
          or
          histogram_quantile(0.99, sum by (gallery, le) (rate(faceleaf_search_stage_seconds_bucket{stage="queue"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 1% of the searches of {{ $labels.gallery }} take over {{ $value | humanizeDuration }}.
          runbook_url: docs/running/runbooks.md#slow-search

      - alert: FaceleafUnansweredRequests
        expr: |
          sum by (gallery) (rate(faceleaf_requests_total{outcome=~"shed|stale|overloaded|unavailable|internal"}[5m]))
          / sum by (gallery) (rate(faceleaf_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.gallery }} get no answer or must be retried."
          runbook_url: docs/running/runbooks.md#unanswered-requests

      # Refusing poor faces is what a gallery's min_quality is for, and every repeated import meets the erased ones.
      - record: gallery:faceleaf_rejections:rate10m
        expr: sum by (gallery) (rate(faceleaf_rejections_total{code!~"low_quality|erased"}[10m]))

      - alert: FaceleafRejections
        expr: |
          gallery:faceleaf_rejections:rate10m / (
            gallery:faceleaf_rejections:rate10m
            + sum by (gallery) (rate(faceleaf_events_total[10m]))
            + sum by (gallery) (rate(faceleaf_sightings_total[10m]))
          ) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the events and sightings of {{ $labels.gallery }} are refused."
          runbook_url: docs/running/runbooks.md#rejections

      - alert: FaceleafRebuildFailed
        expr: |
          sum by (gallery) (increase(faceleaf_rebuilds_total{outcome="failed"}[30m])) > 0
          and max by (gallery) (faceleaf_rebuild_progress) >= 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A rebuild of {{ $labels.gallery }} failed, and is still due.
          runbook_url: docs/running/runbooks.md#failed-or-overdue-rebuild

      # During a long import one rebuild is due as soon as the last is done, which is no fault.
      - alert: FaceleafRebuildOverdue
        expr: |
          max by (gallery) (faceleaf_rebuild_progress) >= 1
          unless max by (gallery) (changes(faceleaf_index_generation[5m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A rebuild of {{ $labels.gallery }} has been due for an hour.
          runbook_url: docs/running/runbooks.md#failed-or-overdue-rebuild

      - alert: FaceleafThresholdOutgrown
        expr: max by (gallery) (faceleaf_faces) >= 2 * (max by (gallery) (faceleaf_calibrated_faces) > 0)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gallery }} has doubled since its threshold was calibrated, so more strangers match."
          runbook_url: docs/running/runbooks.md#outgrown-threshold

      # A gallery with faces and no export at all counts too.
      - alert: FaceleafExportTooOld
        expr: |
          time() - max by (gallery) (faceleaf_last_export_timestamp_seconds)
          > min by (gallery) (faceleaf_events_retention_seconds)
          and max by (gallery) (faceleaf_faces) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gallery }} has no export within Kafka's retention."
          runbook_url: docs/running/runbooks.md#old-export

      - alert: FaceleafRedisNearlyFull
        expr: max by (gallery) (faceleaf_redis_used_bytes / (faceleaf_redis_limit_bytes > 0)) > 0.85
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Redis of {{ $labels.gallery }} has used {{ $value | humanizePercentage }} of its memory.
          runbook_url: docs/running/runbooks.md#redis-nearly-full
