# Example alerts for Prometheus. They expect the scrape job to be named saltbridge.
groups:
  - name: saltbridge
    rules:
      - alert: SaltbridgeDown
        expr: up{job="saltbridge"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "saltbridge on {{ $labels.instance }} does not answer; see systemctl status saltbridge."
      - alert: SaltbridgeDrift
        expr: saltbridge_drifted_files > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Drifted files on {{ $labels.instance }}: {{ $value }}; see saltbridge inventory drifted=true."
      # The cache is trimmed to its limit, so being near it is normal.
      - alert: SaltbridgeCacheOverLimit
        expr: saltbridge_cache_bytes > saltbridge_cache_limit_bytes and saltbridge_cache_limit_bytes > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The cache on {{ $labels.instance }} stays above cache_size; see saltbridge disk_usage."
      - alert: SaltbridgeJobRunsLong
        expr: saltbridge_oldest_job_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.instance }} began {{ $value | humanizeDuration }} ago; see saltbridge jobs."
      - alert: SaltbridgeGaugeUnreadable
        expr: saltbridge_gauge_readable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gauge }} cannot be read on {{ $labels.instance }}; see journalctl -u saltbridge."
