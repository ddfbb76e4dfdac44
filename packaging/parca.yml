# Parca: scrapes the profiles of `perfbee serve`. Each lasts as long as the interval.
# Query cpu:nanoseconds and wall:nanoseconds, which are exact; samples:count is rounded.
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: perfbee
    scrape_interval: 15s
    scrape_timeout: 25s
    authorization:
      credentials_file: perfbee-token
    static_configs:
      - targets: ["127.0.0.1:4233"]
    profiling_config:
      pprof_config:
        process_cpu: { enabled: true, delta: true, path: /debug/pprof/profile }
        wall: { enabled: true, delta: true, path: /debug/pprof/wall }
        # Go's other profiles, which Parca asks for by default.
        block: { enabled: false }
        goroutine: { enabled: false }
        memory: { enabled: false }
        mutex: { enabled: false }
