# promtool test rules ops/prometheus/alerts_test.yml
# Each case looks at its alert three times: quiet, firing for the gallery `faces` alone, and cleared.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: NoWorkers
    interval: 1m
    input_series:
      - {series: 'faceleaf_ready{gallery="faces"}', values: 1x10 stale _x9 1x10}
    promql_expr_test:
      - eval_time: 10m
        expr: &NoWorkers count by (gallery) (ALERTS{alertname="FaceleafNoWorkers", alertstate="firing"})
      - {eval_time: 15m, expr: *NoWorkers, exp_samples: [{labels: "{}", value: 1}]}
      - {eval_time: 25m, expr: *NoWorkers}

  - name: NoSearchWorker
    interval: 1m
    input_series:
      # One worker is enough; later none is ready, and then none is scraped.
      - {series: 'faceleaf_ready{gallery="faces", instance="a", role="search"}', values: 1x10 0x4 stale _x5 1x10}
      - {series: 'faceleaf_ready{gallery="faces", instance="b", role="all"}', values: 1x2 stale}
      - {series: 'faceleaf_ready{gallery="faces", role="ingest"}', values: 1x40}
      - {series: 'faceleaf_ready{gallery="other", role="all"}', values: 1x40}
    promql_expr_test:
      - eval_time: 10m
        expr: &NoSearchWorker count by (gallery) (ALERTS{alertname="FaceleafNoSearchWorker", alertstate="firing"})
      - {eval_time: 20m, expr: *NoSearchWorker, exp_samples: &faces [{labels: '{gallery="faces"}', value: 1}]}
      - {eval_time: 25m, expr: *NoSearchWorker}

  - name: NoIngestWorker
    interval: 1m
    input_series:
      - {series: 'faceleaf_ready{gallery="faces", role="ingest"}', values: 1x10 stale _x9 1x10}
      - {series: 'faceleaf_ready{gallery="faces", role="search"}', values: 1x40}
      # Not ready, but storing events.
      - {series: 'faceleaf_ready{gallery="other", role="all"}', values: 0x40}
      - {series: 'faceleaf_events_total{gallery="other"}', values: 0+10x40}
    promql_expr_test:
      - eval_time: 10m
        expr: &NoIngestWorker count by (gallery) (ALERTS{alertname="FaceleafNoIngestWorker", alertstate="firing"})
      - {eval_time: 20m, expr: *NoIngestWorker, exp_samples: *faces}
      - {eval_time: 25m, expr: *NoIngestWorker}

  - name: SliceMissing
    interval: 1m
    input_series:
      - {series: 'faceleaf_slice_missing{gallery="faces", slice="2/3"}', values: _x11 1x9 stale}
      # A reading that has lapsed says nothing.
      - {series: 'faceleaf_slice_missing{gallery="other", slice="1/2"}', values: 1 NaN NaN NaN stale}
    promql_expr_test:
      - eval_time: 10m
        expr: &SliceMissing count by (gallery) (ALERTS{alertname="FaceleafSliceMissing", alertstate="firing"})
      - {eval_time: 20m, expr: *SliceMissing, exp_samples: *faces}
      - {eval_time: 25m, expr: *SliceMissing}

  - name: StaleMirror
    interval: 1m
    input_series:
      - {series: 'faceleaf_mirror_staleness_seconds{gallery="faces", instance="a"}', values: 1x10 60+60x9 1x10}
      - {series: 'faceleaf_max_staleness_seconds{gallery="faces", instance="a"}', values: 30x40}
      - {series: 'faceleaf_mirror_staleness_seconds{gallery="faces", instance="b"}', values: 1x40}
      - {series: 'faceleaf_max_staleness_seconds{gallery="faces", instance="b"}', values: 30x40}
    promql_expr_test:
      - eval_time: 14m
        expr: &StaleMirror count by (gallery) (ALERTS{alertname="FaceleafStaleMirror", alertstate="firing"})
      - {eval_time: 20m, expr: *StaleMirror, exp_samples: *faces}
      - {eval_time: 22m, expr: *StaleMirror}

  - name: IngestLag
    interval: 1m
    input_series:
      # Both report one lag, which must not be added up. The second is then cut off.
      - {series: 'faceleaf_ingest_lag_records{gallery="faces", instance="a"}', values: 6000x15 50000x14 0x10}
      - {series: 'faceleaf_ingest_lag_records{gallery="faces", instance="b"}', values: 6000x15 NaN NaN NaN stale}
    promql_expr_test:
      - eval_time: 15m
        expr: &IngestLag count by (gallery) (ALERTS{alertname="FaceleafIngestLag", alertstate="firing"})
      - {eval_time: 30m, expr: *IngestLag, exp_samples: *faces}
      - {eval_time: 32m, expr: *IngestLag}

  - name: SightingsWaiting
    interval: 1m
    input_series:
      - {series: 'faceleaf_waiting_sightings{gallery="faces", instance="a"}', values: 0 4 0 0 7x5 0x5}
    promql_expr_test:
      - eval_time: 5m
        expr: &SightingsWaiting count by (gallery) (ALERTS{alertname="FaceleafSightingsWaiting", alertstate="firing"})
      - {eval_time: 7m, expr: *SightingsWaiting, exp_samples: *faces}
      - {eval_time: 11m, expr: *SightingsWaiting}

  - name: LowRecall
    interval: 1m
    input_series:
      # The busy worker misses 1%, then 5%, then none. The idle one misses half, which pooling outweighs.
      - {series: 'faceleaf_recall_expected_total{gallery="faces", instance="a"}', values: 0+1000x120}
      - {series: 'faceleaf_recall_found_total{gallery="faces", instance="a"}', values: 0+990x40 40550+950x39 78600+1000x39}
      - {series: 'faceleaf_recall_expected_total{gallery="faces", instance="b"}', values: 0+2x120}
      - {series: 'faceleaf_recall_found_total{gallery="faces", instance="b"}', values: 0+1x120}
      - {series: 'faceleaf_recall_target{gallery="faces"}', values: 0.99x120}
      # Too few samples to tell.
      - {series: 'faceleaf_recall_expected_total{gallery="other"}', values: 0+1x120}
      - {series: 'faceleaf_recall_found_total{gallery="other"}', values: 0+0.5x120}
      - {series: 'faceleaf_recall_target{gallery="other"}', values: 0.99x120}
    promql_expr_test:
      - eval_time: 40m
        expr: &LowRecall count by (gallery) (ALERTS{alertname="FaceleafLowRecall", alertstate="firing"})
      - {eval_time: 80m, expr: *LowRecall, exp_samples: *faces}
      - {eval_time: 115m, expr: *LowRecall}

  - name: SlowSearch in the worker
    interval: 1m
    input_series:
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="0.1"}', values: 0+100x20 2090+90x19 3900+100x20}
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="1.0"}', values: 0+100x60}
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - eval_time: 20m
        expr: &SlowSearch count by (gallery) (ALERTS{alertname="FaceleafSlowSearch", alertstate="firing"})
      - {eval_time: 40m, expr: *SlowSearch, exp_samples: *faces}
      - {eval_time: 50m, expr: *SlowSearch}

  - name: SlowSearch in the queue
    interval: 1m
    input_series:
      - {series: 'faceleaf_search_stage_seconds_bucket{gallery="faces", stage="queue", le="0.1"}', values: 0+100x20 2090+90x19 3900+100x20}
      - {series: 'faceleaf_search_stage_seconds_bucket{gallery="faces", stage="queue", le="1.0"}', values: 0+100x60}
      - {series: 'faceleaf_search_stage_seconds_bucket{gallery="faces", stage="queue", le="+Inf"}', values: 0+100x60}
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="0.1"}', values: 0+100x60}
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="1.0"}', values: 0+100x60}
      - {series: 'faceleaf_search_seconds_bucket{gallery="faces", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - eval_time: 20m
        expr: &SlowSearchQueue count by (gallery) (ALERTS{alertname="FaceleafSlowSearch", alertstate="firing"})
      - {eval_time: 40m, expr: *SlowSearchQueue, exp_samples: *faces}
      - {eval_time: 50m, expr: *SlowSearchQueue}

  - name: UnansweredRequests
    interval: 1m
    input_series:
      - {series: 'faceleaf_requests_total{gallery="faces", outcome="ok"}', values: 0+100x60}
      - {series: 'faceleaf_requests_total{gallery="faces", outcome="shed"}', values: 0x20 10+10x19 200x20}
      # A caller's own mistakes do not count.
      - {series: 'faceleaf_requests_total{gallery="faces", outcome="bad_vector"}', values: 0+50x60}
    promql_expr_test:
      - eval_time: 20m
        expr: &UnansweredRequests count by (gallery) (ALERTS{alertname="FaceleafUnansweredRequests", alertstate="firing"})
      - {eval_time: 40m, expr: *UnansweredRequests, exp_samples: *faces}
      - {eval_time: 50m, expr: *UnansweredRequests}

  - name: Rejections
    interval: 1m
    input_series:
      - {series: 'faceleaf_events_total{gallery="faces"}', values: 0+100x70}
      - {series: 'faceleaf_sightings_total{gallery="faces"}', values: 0x70}
      - {series: 'faceleaf_rejections_total{gallery="faces", code="wrong_model"}', values: 0x20 10+10x19 200x30}
      - {series: 'faceleaf_rejections_total{gallery="faces", code="low_quality"}', values: 0+50x70}
    promql_expr_test:
      - eval_time: 20m
        expr: &Rejections count by (gallery) (ALERTS{alertname="FaceleafRejections", alertstate="firing"})
      - {eval_time: 40m, expr: *Rejections, exp_samples: *faces}
      - {eval_time: 55m, expr: *Rejections}

  - name: RebuildFailed
    interval: 1m
    input_series:
      - {series: 'faceleaf_rebuilds_total{gallery="faces", outcome="failed"}', values: 0x10 1x30}
      - {series: 'faceleaf_rebuild_progress{gallery="faces"}', values: 1.2x20 0x20}
    promql_expr_test:
      - eval_time: 10m
        expr: &RebuildFailed count by (gallery) (ALERTS{alertname="FaceleafRebuildFailed", alertstate="firing"})
      - {eval_time: 20m, expr: *RebuildFailed, exp_samples: *faces}
      - {eval_time: 22m, expr: *RebuildFailed}

  - name: RebuildOverdue
    interval: 1m
    input_series:
      # Always due, but new generations keep coming for the first 80 minutes.
      - {series: 'faceleaf_rebuild_progress{gallery="faces"}', values: 1.5x160 0x10}
      - {series: 'faceleaf_index_generation{gallery="faces"}', values: 1x39 2x39 3x80 4x10}
    promql_expr_test:
      - eval_time: 100m
        expr: &RebuildOverdue count by (gallery) (ALERTS{alertname="FaceleafRebuildOverdue", alertstate="firing"})
      - {eval_time: 160m, expr: *RebuildOverdue, exp_samples: *faces}
      - {eval_time: 165m, expr: *RebuildOverdue}

  - name: ThresholdOutgrown
    interval: 1m
    input_series:
      - {series: 'faceleaf_faces{gallery="faces", instance="a"}', values: 1500x10 2000x20}
      - {series: 'faceleaf_faces{gallery="faces", instance="b"}', values: 1500x10 2000x20}
      - {series: 'faceleaf_calibrated_faces{gallery="faces"}', values: 1000x20 2000x10}
      # Never calibrated.
      - {series: 'faceleaf_faces{gallery="other"}', values: 5000x30}
      - {series: 'faceleaf_calibrated_faces{gallery="other"}', values: 0x30}
    promql_expr_test:
      - eval_time: 10m
        expr: &ThresholdOutgrown count by (gallery) (ALERTS{alertname="FaceleafThresholdOutgrown", alertstate="firing"})
      - {eval_time: 20m, expr: *ThresholdOutgrown, exp_samples: *faces}
      - {eval_time: 25m, expr: *ThresholdOutgrown}

  - name: ExportTooOld
    interval: 1m
    input_series:
      # The clock starts at 0. Kafka keeps two hours.
      - {series: 'faceleaf_last_export_timestamp_seconds{gallery="faces"}', values: 1x200 12000x10}
      - {series: 'faceleaf_events_retention_seconds{gallery="faces"}', values: 7200x210}
      - {series: 'faceleaf_faces{gallery="faces"}', values: 10x210}
      # Never exported, but empty.
      - {series: 'faceleaf_last_export_timestamp_seconds{gallery="other"}', values: 0x210}
      - {series: 'faceleaf_events_retention_seconds{gallery="other"}', values: 7200x210}
      - {series: 'faceleaf_faces{gallery="other"}', values: 0x210}
    promql_expr_test:
      - eval_time: 120m
        expr: &ExportTooOld count by (gallery) (ALERTS{alertname="FaceleafExportTooOld", alertstate="firing"})
      - {eval_time: 200m, expr: *ExportTooOld, exp_samples: *faces}
      - {eval_time: 205m, expr: *ExportTooOld}

  - name: RedisNearlyFull
    interval: 1m
    input_series:
      - {series: 'faceleaf_redis_used_bytes{gallery="faces"}', values: 800x10 900x20}
      - {series: 'faceleaf_redis_limit_bytes{gallery="faces"}', values: 1000x20 2000x10}
      # No limit.
      - {series: 'faceleaf_redis_used_bytes{gallery="other"}', values: 900x30}
      - {series: 'faceleaf_redis_limit_bytes{gallery="other"}', values: 0x30}
    promql_expr_test:
      - eval_time: 10m
        expr: &RedisNearlyFull count by (gallery) (ALERTS{alertname="FaceleafRedisNearlyFull", alertstate="firing"})
      - {eval_time: 20m, expr: *RedisNearlyFull, exp_samples: *faces}
      - {eval_time: 25m, expr: *RedisNearlyFull}

  - name: MatchRateShift
    interval: 1m
    input_series:
      # A camera changes its model for an hour, and nothing that it sees matches.
      - {series: 'faceleaf_compared_total{gallery="faces", source="search"}', values: 0+100x360}
      - {series: 'faceleaf_matched_total{gallery="faces", source="search"}', values: 0+80x240 19200x58 19200+80x60}
      # The same, but too few searches to tell.
      - {series: 'faceleaf_compared_total{gallery="other", source="search"}', values: 0+5x360}
      - {series: 'faceleaf_matched_total{gallery="other", source="search"}', values: 0+4x240 960x120}
    promql_expr_test:
      - eval_time: 240m
        expr: &MatchRateShift count by (gallery) (ALERTS{alertname="FaceleafMatchRateShift", alertstate="firing"})
      - {eval_time: 270m, expr: *MatchRateShift, exp_samples: *faces}
      - {eval_time: 340m, expr: *MatchRateShift}

  - name: DistanceShift
    interval: 1m
    input_series:
      # A dirty lens moves the mean from 0.3 to 0.4 for an hour. Elsewhere it moves to 0.32.
      - {series: 'faceleaf_best_distance_count{gallery="faces", source="sighting"}', values: 0+100x360}
      - {series: 'faceleaf_best_distance_sum{gallery="faces", source="sighting"}', values: 0+30x240 7240+40x59 9630+30x59}
      - {series: 'faceleaf_best_distance_count{gallery="other", source="sighting"}', values: 0+100x360}
      - {series: 'faceleaf_best_distance_sum{gallery="other", source="sighting"}', values: 0+30x240 7232+32x119}
    promql_expr_test:
      - eval_time: 240m
        expr: &DistanceShift count by (gallery) (ALERTS{alertname="FaceleafDistanceShift", alertstate="firing"})
      - {eval_time: 270m, expr: *DistanceShift, exp_samples: *faces}
      - {eval_time: 340m, expr: *DistanceShift}

  - name: IdentificationDrop
    interval: 1m
    input_series:
      # Misses go from 5% to a third for an hour. Elsewhere they are always a third.
      - {series: 'faceleaf_identification_trials_total{gallery="faces", outcome="found"}', values: 0+95x360}
      - {series: 'faceleaf_identification_trials_total{gallery="faces", outcome="missed"}', values: 0+5x240 1250+50x59 4205+5x59}
      - {series: 'faceleaf_identification_trials_total{gallery="other", outcome="found"}', values: 0+95x360}
      - {series: 'faceleaf_identification_trials_total{gallery="other", outcome="missed"}', values: 0+50x360}
    promql_expr_test:
      - eval_time: 240m
        expr: &IdentificationDrop count by (gallery) (ALERTS{alertname="FaceleafIdentificationDrop", alertstate="firing"})
      - {eval_time: 270m, expr: *IdentificationDrop, exp_samples: *faces}
      - {eval_time: 340m, expr: *IdentificationDrop}

  - name: CameraDown
    interval: 1m
    input_series:
      - {series: 'faceleaf_camera_up{gallery="faces", camera="door"}', values: 1x9 0x9 1x20}
      # One camera is stopped on purpose, and a worker that is cut off from Redis has no reading of another.
      - {series: 'faceleaf_camera_up{gallery="other", camera="door"}', values: 1x9 stale}
      - {series: 'faceleaf_camera_up{gallery="other", camera="yard"}', values: 1x9 NaN NaN NaN NaN}
    promql_expr_test:
      - eval_time: 9m
        expr: &CameraDown count by (gallery) (ALERTS{alertname="FaceleafCameraDown", alertstate="firing"})
      - {eval_time: 11m, expr: *CameraDown, exp_samples: *faces}
      - {eval_time: 21m, expr: *CameraDown}

  - name: CameraLagging
    interval: 1m
    input_series:
      - {series: 'faceleaf_camera_lag_seconds{gallery="faces", camera="door"}', values: 0.1x9 5x9 0.1x20}
      - {series: 'faceleaf_camera_lag_seconds{gallery="other", camera="door"}', values: 1x40}
    promql_expr_test:
      - eval_time: 9m
        expr: &CameraLagging count by (gallery) (ALERTS{alertname="FaceleafCameraLagging", alertstate="firing"})
      - {eval_time: 12m, expr: *CameraLagging, exp_samples: *faces}
      - {eval_time: 21m, expr: *CameraLagging}

  - name: DeliveryStuck
    interval: 1m
    input_series:
      # One failed attempt at 5 minutes, and then an outage.
      - {series: 'faceleaf_destination_up{gallery="faces", destination="desk"}', values: 1x4 0 1x4 0x9 1x20}
      - {series: 'faceleaf_destination_up{gallery="other", destination="desk"}', values: 1x40}
    promql_expr_test:
      - eval_time: 5m
        expr: &DeliveryStuck count by (gallery) (ALERTS{alertname="FaceleafDeliveryStuck", alertstate="firing"})
      - {eval_time: 13m, expr: *DeliveryStuck, exp_samples: *faces}
      - {eval_time: 25m, expr: *DeliveryStuck}

  - name: AlertsSetAside
    interval: 1m
    input_series:
      - {series: 'faceleaf_destination_set_aside{gallery="faces", destination="desk"}', values: 3x10 4x40}
      - {series: 'faceleaf_destination_set_aside{gallery="other", destination="desk"}', values: 7x50}
    promql_expr_test:
      - eval_time: 10m
        expr: &AlertsSetAside count by (gallery) (ALERTS{alertname="FaceleafAlertsSetAside", alertstate="firing"})
      - {eval_time: 12m, expr: *AlertsSetAside, exp_samples: *faces}
      - {eval_time: 30m, expr: *AlertsSetAside}

  - name: LateAlerts
    interval: 1m
    input_series:
      - {series: 'faceleaf_alert_seconds_bucket{gallery="faces", le="2.5"}', values: 0+10x10 100x19 110+10x30}
      - {series: 'faceleaf_alert_seconds_bucket{gallery="faces", le="10"}', values: 0+10x60}
      - {series: 'faceleaf_alert_seconds_bucket{gallery="faces", le="+Inf"}', values: 0+10x60}
    promql_expr_test:
      - eval_time: 10m
        expr: &LateAlerts count by (gallery) (ALERTS{alertname="FaceleafLateAlerts", alertstate="firing"})
      - {eval_time: 25m, expr: *LateAlerts, exp_samples: *faces}
      - {eval_time: 50m, expr: *LateAlerts}
